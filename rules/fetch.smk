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
