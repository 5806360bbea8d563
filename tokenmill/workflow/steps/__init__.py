"""Every job of a plan, with the files that it reads. A method's arguments are its rule's wildcards."""

from tokenmill.workflow.steps.uploads import UploadSteps


class Steps(UploadSteps):
    """Each module here adds the steps of some stages to those of the stages before them."""
