"""A test oracle: enumerate all respondents to a small survey, and compute their true labels.

It works from the survey's definition, and shares no code with the product. A respondent is
represented by potential answers: what they would answer to each question if it were shown.
"""

import re
from itertools import combinations, product

DECLINED_LABEL, NOT_APPLICABLE_LABEL = "Prefer not to say", "Does not apply"


def list_possible_answers(question):
    options = question.get("options", ["No", "Yes"])
    if question["type"] == "checkboxes":
        exclusive_options = question.get("exclusive", [])
        boxes = [option for option in options if option not in exclusive_options]
        # With no exclusive box, the form's own “None of these” gives the empty answer.
        sizes = range(1 if exclusive_options else 0, len(boxes) + 1)
        options = [subset for size in sizes for subset in combinations(boxes, size)]
        options += [(option,) for option in exclusive_options]
    if "continue_if" in question:
        # Respondents with any other answer are screened out, and send no report.
        return question["continue_if"]
    return [*options, DECLINED_LABEL] if question.get("optional") else options


def is_sent(question):
    return question.get("send", True) and "continue_if" not in question


def list_answer_combinations(questions):
    names = [question["name"] for question in questions]
    return [
        dict(zip(names, answers, strict=True))
        for answers in product(*map(list_possible_answers, questions))
    ]


def apply_skip_logic(questions, potential_answers):
    """Return `potential_answers`, with NOT_APPLICABLE_LABEL for each question that is skipped."""
    actual_answers = {}
    for question in questions:
        is_shown = all(
            set(required_answers)
            & set(
                actual_answers[name]
                if isinstance(actual_answers[name], tuple)
                else [actual_answers[name]]
            )
            for name, required_answers in question.get("show_if", {}).items()
        )
        actual_answers[question["name"]] = (
            potential_answers[question["name"]] if is_shown else NOT_APPLICABLE_LABEL
        )
    return actual_answers


def compute_true_labels(questions, scores, potential_answers):
    """Return the true label of each item, in design order."""
    actual_answers = apply_skip_logic(questions, potential_answers)
    labels = []
    for question in (question for question in questions if is_sent(question)):
        answer = actual_answers[question["name"]]
        if question["type"] != "checkboxes":
            labels.append(answer)
        elif isinstance(answer, tuple):
            labels += ["Yes" if box in answer else "No" for box in question["options"]]
        else:
            labels += [answer] * len(question["options"])
    return labels + [compute_score_label(questions, score, actual_answers) for score in scores]


def compute_score_label(questions, score, actual_answers):
    """Return the label of `score`, trying every substitute for each declined or unscored answer.

    Return DECLINED_LABEL if the result depends on the substitutes.
    """
    candidate_answers = []
    for question in questions:
        unscored_answers = [DECLINED_LABEL, *question.get("unscored", ())]
        scored_answers = [
            answer for answer in list_possible_answers(question) if answer not in unscored_answers
        ]
        candidate_answers.append(
            scored_answers
            if actual_answers[question["name"]] in unscored_answers
            else [actual_answers[question["name"]]]
        )
    questions_by_name = {question["name"]: question for question in questions}
    labels = set()
    for combination in product(*candidate_answers):
        answers = dict(zip(questions_by_name, combination, strict=True))
        total = sum(compute_part_points(questions_by_name, part, answers) for part in score["sum"])
        if "bands" in score:
            band_edges = [None, *score["bands"], None]
            band_index = sum(total >= start for start in score["bands"])
            low, high = band_edges[band_index : band_index + 2]
            labels.add(
                f"Under {high}"
                if low is None
                else f"{low} or more"
                if high is None
                else f"{low} to under {high}"
            )
        else:
            labels.add("Yes" if total >= score["at_least"] else "No")
    return labels.pop() if len(labels) == 1 else DECLINED_LABEL


def compute_part_points(questions_by_name, part, answers):
    name, box, option = re.fullmatch(r"(\w+)(?:\.(\d+)|\[(.*)\])?", part).groups()
    question = questions_by_name[name]
    answer = answers[name]
    if answer == NOT_APPLICABLE_LABEL:
        return 0
    if question["type"] == "checkboxes":
        counted_options = {*answer} - {*question.get("exclusive", ())}
        return question["options"][int(box) - 1] in answer if box else len(counted_options)
    if question["type"] == "scale" and not option:
        return question["values"][question["options"].index(answer)]
    return answer == (option or "Yes")
