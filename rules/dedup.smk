rule sign_shard:
    """Write the signatures of one shard's documents."""
    input:
        mill.inputs("sign"),
    output:
        layout.SIGNATURES,
    log:
        "logs/sign/{dataset}/{source}/{shard}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("sign"),
    params:
        scripts=mill.scripts,
        job=mill.job("sign"),
    shell:
        "{params.scripts}/sign.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


rule find_copies:
    """Find the documents that copy an earlier one of their dataset."""
    input:
        mill.inputs("copies"),
    output:
        directory(layout.COPIES),
    log:
        "logs/dedup/{dataset}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("copies", locally=8)
    resources:
        **mill.resources("copies"),
    params:
        scripts=mill.scripts,
        job=mill.job("copies"),
    shell:
        "{params.scripts}/dedup.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
