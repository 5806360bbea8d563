# tokenmill: raw text to a language model.
# Reads config.yaml from the working directory, unless --configfile is given.

from tokenmill import layout
from tokenmill.workflow.mill import Mill

mill = Mill(workflow, config)


wildcard_constraints:
    **dict.fromkeys(["source", "classifier", "dataset", "model", "evaluation", "folder"], r"[^/]+"),
    **dict.fromkeys(["shard", "file", "key"], layout.SHARD_NAME),


rule all:
    default_target: True
    input:
        mill.target("all"),


rule fetch:
    input:
        mill.target("fetch"),


rule score:
    input:
        mill.target("score"),


rule keep:
    input:
        mill.target("keep"),


rule pack:
    input:
        mill.target("pack"),


rule train:
    input:
        mill.target("train"),


rule export:
    input:
        mill.target("export"),


rule evaluate:
    input:
        mill.target("evaluate"),


rule report:
    input:
        mill.target("report"),


rule publish:
    input:
        mill.target("publish"),


include: "rules/plan.smk"
include: "rules/read.smk"
include: "rules/fetch.smk"
include: "rules/classifier.smk"
include: "rules/score.smk"
include: "rules/screen.smk"
include: "rules/keep.smk"
include: "rules/dedup.smk"
include: "rules/encode.smk"
include: "rules/pack.smk"
include: "rules/convert.smk"
include: "rules/train.smk"
include: "rules/export.smk"
include: "rules/evaluate.smk"
include: "rules/report.smk"
include: "rules/publish.smk"
