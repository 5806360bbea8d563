"""Every job of a plan, with the files that it reads. A method's arguments are its rule's wildcards."""

from tokenmill.workflow.steps.report import ReportSteps


class Steps(ReportSteps):
    """Each module here adds the steps of some stages to those of the stages before them."""

    def make_all(self) -> None:
        """Put every step of the default target into `made`."""
        self.report()
