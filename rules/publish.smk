rule publish_repo:
    """Upload to one Hub repository, and record the commit."""
    input:
        mill.inputs("publish"),
    output:
        layout.PUBLISHED,
    log:
        "logs/publish/{kind}s/{repo}.log",
    wildcard_constraints:
        kind="model|dataset",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    threads: 4
    params:
        scripts=mill.scripts,
        job=mill.job("publish"),
    shell:
        "{params.scripts}/publish.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
