"""The eval's scenarios about causes, with no language model."""

from backstay.settings import Settings
from backstay.workflows.evaluate.causes.run import play_causes
from backstay.workflows.evaluate.causes.scenario import cause_scenarios
from backstay.workflows.evaluate.causes.scoring import best_rule, table_of


def code_alone(server):
    """Origin, segment, start and decision, by a naive rule and by Backstay's code."""
    scores = list(play_causes(cause_scenarios(), server, Settings.model_construct(), None))
    for name, halves in {"All": (False, True), "Held out": (True,)}.items():
        own = [cause for score, cause in scores if score.held_out in halves]
        print(f"{name}. The best rule that reads no text: {best_rule(own)}")
        for who, shares in table_of(own).items():
            print(
                f"  {who}: {'; '.join(f'{measure} {share}' for measure, share in shares.items())}"
            )
    for score, cause in scores:
        if False in list(cause.right["code"].values())[:3]:
            print(f"{score.id} ({score.group}): {cause.said['code']}")
