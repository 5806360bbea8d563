rule pack_shard:
    """Select, tokenize and pack one shard."""
    input:
        mill.inputs("pack"),
    output:
        expand([layout.CHUNK, layout.RECORD], split=layout.SPLITS, allow_missing=True),
    log:
        "logs/pack/{dataset}/{source}/{shard}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("pack")
    resources:
        **mill.resources("pack"),
    params:
        scripts=mill.scripts,
        job=mill.job("pack"),
    shell:
        "{params.scripts}/pack.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"


rule index_dataset:
    """Write a dataset's indexes and accounts."""
    input:
        mill.inputs("index"),
    output:
        expand(layout.INDEX, split=layout.SPLITS, allow_missing=True),
        layout.MANIFEST,
        directory(layout.TOKENIZER),
    log:
        "logs/index/{dataset}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("index"),
    params:
        scripts=mill.scripts,
        job=mill.job("index"),
        made_from=mill.untracked("made_from"),
    shell:
        "{params.scripts}/index.py --job {params.job:q} --made-from {params.made_from:q} 2>&1 | tee {log:q} >&2"
