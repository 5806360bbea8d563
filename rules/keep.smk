rule find_top:
    """Find where `top` cuts a whole source."""
    input:
        mill.inputs("top"),
    output:
        layout.TOP,
    log:
        "logs/top/{dataset}/{source}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("top"),
    params:
        scripts=mill.scripts,
        job=mill.job("top"),
    shell:
        "{params.scripts}/top.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


rule keep_shard:
    """Write one shard's kept rows."""
    input:
        mill.inputs("keep"),
    output:
        layout.KEPT,
    log:
        "logs/keep/{dataset}/{source}/{shard}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("keep"),
    params:
        scripts=mill.scripts,
        job=mill.job("keep"),
    shell:
        "{params.scripts}/keep.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


rule count_kept:
    """Add up the accounts of a dataset's kept text."""
    input:
        mill.inputs("count"),
    output:
        layout.KEPT_ACCOUNTS,
    log:
        "logs/count/{dataset}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("count"),
    params:
        scripts=mill.scripts,
        job=mill.job("count"),
    shell:
        "{params.scripts}/count.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
