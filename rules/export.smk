rule export_model:
    """Write a checkpoint as a transformers folder, if the logits match."""
    input:
        mill.inputs("export"),
    output:
        directory(layout.MODEL),
    log:
        "logs/export/{model}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: 4
    params:
        job=mill.job("export"),
    shell:
        "{mill.scripts}/export.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
