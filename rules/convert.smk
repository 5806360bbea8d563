rule convert_model:
    """Write the model that `init_from` names as a litgpt checkpoint, if the logits match."""
    input:
        mill.inputs("converted"),
    output:
        directory(layout.CONVERTED),
    log:
        "logs/convert/{key}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("converted", locally=4)
    resources:
        **mill.resources("converted"),
    params:
        scripts=mill.scripts,
        job=mill.job("converted"),
    shell:
        "{params.scripts}/convert.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
