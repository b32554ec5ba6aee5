"""The built-in segmenter on one study."""

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.errors import InputError
from hepaflow.workers.tasks import FindLesions, Segmentation
from hepaflow.workers.tasks.inputs import open_stack, stored_region, stored_stack
from hepaflow.workers.vision.segmentation import segment_study


def run(site: Installation, job: Job[FindLesions]) -> ResultWriter[Segmentation]:
    arterial, weights, faults = job.payload["arterial"], site.store.path(job.payload["weights"]), []
    for stack_id in job.payload["stacks"]:  # Of two venous passes, one may be of the chest.
        ids = [stack_id, *([arterial] if arterial and arterial != stack_id else [])]
        stacks = [stored_stack(site, each) for each in ids]
        try:
            found = segment_study([open_stack(site, stack) for stack in stacks], weights)
            break
        except InputError as error:
            faults.append(error)
    else:
        raise min(faults, key=lambda fault: fault.code == "no-liver")
    lesions = [stored_region(site, outline) | {"stack": ids[n]} for n, outline in found.lesions]
    liver = stored_region(site, found.liver)["artifact"]
    result = Segmentation(lesions=lesions, liver=liver, liver_in=stacks[0].content)
    if found.arterial_fault:
        result["arterial_fault"] = found.arterial_fault.reason
    return lambda _: result
