rule prepare_encoding:
    """Check a dataset's fast tokenizer and its chat template."""
    input:
        mill.inputs("encoding"),
    output:
        layout.ENCODING,
    log:
        "logs/encode/{dataset}/{key}.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    threads: 2
    params:
        scripts=mill.scripts,
        job=mill.job("encoding"),
        documents=mill.untracked("documents"),
    shell:
        "{params.scripts}/encode.py --job {params.job:q} --threads {threads} --documents {params.documents:q} 2>&1 | tee {log:q} >&2"
