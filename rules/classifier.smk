rule train_classifier:
    """Fit a head on a frozen encoder to labelled texts."""
    input:
        mill.inputs("classifier"),
    output:
        directory(layout.TRAINED),
    log:
        "logs/classifier/{classifier}/{key}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("classifier", locally=16)
    resources:
        **mill.resources("classifier"),
    params:
        scripts=mill.scripts,
        job=mill.job("classifier"),
    shell:
        "{params.scripts}/classifier.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"


rule copy_classifier:
    """Put a trained classifier under its name."""
    input:
        mill.inputs("copy"),
    output:
        directory(layout.CLASSIFIER),
    log:
        "logs/classifier/{classifier}/copy.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        scripts=mill.scripts,
        job=mill.job("copy"),
    shell:
        "{params.scripts}/copy_classifier.py --job {params.job:q} 2>&1 | tee {log:q} >&2"
