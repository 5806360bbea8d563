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
        scripts=mill.scripts,
        job=mill.job("fetch"),
    shell:
        "{params.scripts}/fetch.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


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
        scripts=mill.scripts,
        job=mill.job("fetch_data"),
        commit=mill.untracked("commit"),
    shell:
        "{params.scripts}/fetch_data.py --job {params.job:q} --commit {params.commit:q} 2>&1 | tee {log:q} >&2"
