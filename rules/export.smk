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
    threads: mill.threads("export", locally=4)
    resources:
        **mill.resources("export"),
    params:
        scripts=mill.scripts,
        job=mill.job("export"),
    shell:
        "{params.scripts}/export.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
