"""Playing a test of several rounds against a function in place of the nodes."""

from rackvet.engine.judge import Judgement, conclude, judge_rounds
from rackvet.model.check import Peer
from tests.support.judging import step


def play(check, facts, answer, **params):
    """The results, and how many rounds they took. `answer` maps a round's probes to what they gave, both by node."""
    the_step = step(check, **params)
    judgements = {node: Judgement(facts=[Peer(node, "dgx-h100", fact)]) for node, fact in facts.items()}
    played = []

    def counted(number, asked):
        played.append(number)
        return answer(asked.probes)

    judge_rounds(the_step, judgements, counted)
    return conclude(the_step, judgements), len(played)


def problems(results):
    return {(result.node, result.subject, result.status.value) for result in results if result.status.is_problem}


def names(count):
    return [f"n{number}" for number in range(count)]
