rule retire:
    """Move outputs that have left the plan out of the result folders."""
    output:
        temp(touch(layout.RETIRED_FLAG)),
    log:
        "logs/retire.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        scripts=mill.scripts,
        job=mill.job("retire"),
    shell:
        "{params.scripts}/retire.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
