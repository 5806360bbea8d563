rule split:
    """Cut a large gzip file into parts that can be read alone."""
    output:
        directory(layout.PARTS),
    log:
        "logs/split/{source}/{file}.log",
    conda:
        "../envs/tokenmill.yaml"
    params:
        job=mill.job("split"),
    shell:
        "{mill.scripts}/split.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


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
        job=mill.retire_job,
    shell:
        "{mill.scripts}/retire.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
