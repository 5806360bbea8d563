rule fetch_task:
    """Store the data of a harness task."""
    output:
        directory(layout.FETCHED_TASK),
    log:
        "logs/fetch/tasks/{key}.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        scripts=mill.scripts,
        job=mill.job("fetched_task"),
    shell:
        "{params.scripts}/fetch_task.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


rule collect_ngrams:
    """Write the word n-grams that decontamination looks for."""
    input:
        mill.inputs("ngrams"),
    output:
        layout.NGRAMS,
    log:
        "logs/ngrams/{evaluation}.log",
    conda:
        "../envs/tokenmill.yaml"
    resources:
        **mill.resources("ngrams"),
    params:
        scripts=mill.scripts,
        job=mill.job("ngrams"),
    shell:
        "{params.scripts}/ngrams.py --job {params.job:q} 2>&1 | tee {log:q} >&2"


rule evaluate_model:
    """Measure an exported model."""
    input:
        mill.inputs("evaluate"),
    output:
        layout.EVALUATION,
    log:
        "logs/evaluate/{model}/{evaluation}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("evaluate", locally=8)
    resources:
        **mill.resources("evaluate"),
    params:
        scripts=mill.scripts,
        job=mill.job("evaluate"),
    shell:
        "{params.scripts}/evaluate_model.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
