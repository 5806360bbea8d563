"""The publish job."""

from dataclasses import asdict

from tokenmill import layout
from tokenmill.publish import models
from tokenmill.publish.job import RECEIPT_VERSION, PublishJob
from tokenmill.publish.repo import Repo
from tokenmill.publish.upload import upload
from tokenmill.stored import write_json


def publish(job: PublishJob, threads: int) -> None:
    if job.subsets:
        from tokenmill.publish.data import data_files

        files, rivals = data_files(job)
    elif job.classifier:
        folder = layout.path(layout.CLASSIFIER, classifier=job.classifier)
        rivals = models.rivals_of(files := models.classifier_files(folder, job.classifier, job.repo))
    else:
        rivals = models.rivals_of(files := models.model_files(layout.path(layout.MODEL, model=str(job.model))))
    repo = Repo(job.repo, job.kind, job.private)
    outcome = upload(repo, files, rivals, threads)
    receipt = {"version": RECEIPT_VERSION, "made_by": job.digest, "repo": repo.name, "url": repo.url}
    write_json(
        layout.path(layout.PUBLISHED, kind=job.kind, repo=job.repo),
        receipt | {"private": repo.private} | asdict(outcome),
    )
