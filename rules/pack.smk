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
    threads: mill.pack_threads
    params:
        job=mill.job("pack"),
    shell:
        "{mill.scripts}/pack.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"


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
    params:
        job=mill.job("index"),
        made_from=mill.made_from,
    shell:
        "{mill.scripts}/index.py --job {params.job:q}"
        " --made-from {params.made_from:q} 2>&1 | tee {log:q} >&2"
