rule train_classifier:
    """Fit a head on a frozen encoder to labelled texts."""
    input:
        mill.inputs("classifier"),
    output:
        directory(layout.CLASSIFIER),
    log:
        "logs/classifier/{classifier}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: 16
    params:
        job=mill.job("classifier"),
    shell:
        "{mill.scripts}/classifier.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
