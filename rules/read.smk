rule split:
    """Cut a large file that cannot be entered in the middle into parts."""
    input:
        mill.inputs("split"),
    output:
        directory(layout.PARTS),
    log:
        "logs/split/{source}/{file}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("split"),
    params:
        scripts=mill.scripts,
        job=mill.job("split"),
    shell:
        "{params.scripts}/split.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
