rule fetch_model:
    """Download a pinned model or tokenizer."""
    output:
        directory(layout.FETCHED),
    log:
        "logs/fetch/{folder}.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        job=mill.job("fetch"),
    shell:
        "{mill.scripts}/fetch.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


rule fetch_data:
    """Download one file of a pinned data set."""
    output:
        directory(layout.FETCHED_DATA),
    log:
        "logs/fetch/data/{folder}/{file}.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        job=mill.job("fetch_data"),
        commit=mill.commit,
    shell:
        "{mill.scripts}/fetch_data.py --job {params.job:q}"
        " --commit {params.commit:q} 2>&1 | tee {log:q} >&2"
