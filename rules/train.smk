rule train_model:
    """Train a model, or go on from its last resume point."""
    input:
        mill.inputs("train"),
    output:
        directory(layout.CHECKPOINT),
    log:
        "logs/train/{model}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("train")
    resources:
        **mill.resources("train"),
    params:
        scripts=mill.scripts,
        job=mill.job("train"),
        execution=mill.untracked("execution"),
        launcher=mill.launcher,
    shell:
        # A signal to stop must find the trainer itself, and leave it a log to write to while it saves.
        "exec {params.launcher} {params.scripts}/train.py --job {params.job:q} --threads {threads} --execution {params.execution:q} > >(trap '' TERM USR1 INT; tee -a {log:q} >&2) 2>&1"
