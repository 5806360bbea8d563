rule draw_sample:
    """Freeze the pages on which a classifier is checked."""
    output:
        layout.SAMPLE,
    log:
        "logs/prepare/{classifier}/sample.log",
    localrule: True
    conda:
        "../envs/tokenmill.yaml"
    params:
        scripts=mill.scripts,
        job=mill.job("sample"),
        pages=mill.untracked("pages"),
    shell:
        "{params.scripts}/sample.py --job {params.job:q} --pages {params.pages:q} 2>&1 | tee {log:q} >&2"


rule prepare_classifier:
    """Choose how a classifier runs, compile it, and check that against plain fp32."""
    input:
        mill.inputs("prepare"),
    output:
        directory(layout.PREPARED),
    log:
        "logs/prepare/{classifier}/{key}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("prepare", locally=8)
    resources:
        **mill.resources("prepare"),
    params:
        scripts=mill.scripts,
        job=mill.job("prepare"),
    shell:
        "{params.scripts}/prepare.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"


rule score_shard:
    """Score one shard."""
    input:
        mill.inputs("score"),
    output:
        layout.SCORED,
    log:
        "logs/score/{source}/{classifier}/{shard}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: mill.threads("score")
    resources:
        **mill.resources("score"),
    params:
        scripts=mill.scripts,
        job=mill.job("score"),
    shell:
        "{params.scripts}/score.py --job {params.job:q} --threads {threads} 2>&1 | tee {log:q} >&2"
