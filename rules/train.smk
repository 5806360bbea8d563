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
    threads: mill.train_threads
    params:
        job=mill.job("train"),
        execution=mill.execution,
    shell:
        # A signal to stop must find the trainer itself, and leave it a log to write to while it saves.
        "exec env {mill.scripts}/train.py --job {params.job:q} --threads {threads} --execution {params.execution:q}"
        " > >(trap '' TERM USR1 INT; tee -a {log:q} >&2) 2>&1"
