"""Every job of a plan, with the files that it reads. A method's arguments are its rule's wildcards."""

from tokenmill.workflow.steps.uploads import UploadSteps


class Steps(UploadSteps):
    """Each module here adds the steps of some stages to those of the stages before them."""

    def make_all(self) -> None:
        """Put every step of the default target into `made`."""
        for classifier in self.plan.labels:
            self.copy(classifier)
        for source in self.sources.values():
            for classifier in source.score_with:
                for shard in self.positions[source.name]:
                    self.score(source.name, classifier, shard)
                if self.classifiers[classifier].screen:
                    self.audit(source.name, classifier)
        for dataset in self.datasets:
            self.index(dataset) if dataset in self.plan.tokenizers else self.count(dataset)
        for model in self.plan.exported:
            self.export(model)
