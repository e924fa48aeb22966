"""Advice in a terminal."""

from attncore.advice.advice import Advice
from attncore.advice.question import engines_for
from attncore.backends.cards import local_arch
from attncore.cli.common import output, say
from attncore.cli.tables import print_table
from attncore.report.snippets import NO_SNIPPET, snippet_for
from attncore.report.text import advice as words
from attncore.report.text import advice_tables, caveats
from attncore.report.text import recommendation as verdict
from attncore.trials.verify import can_verify


def print_advice(advice: Advice) -> None:
    question = advice.question
    say(words.about(advice), "bold")
    for warning in caveats.warnings(advice.caveats):
        say(f"Note: {warning}", "yellow")
    if advice.origins:
        say(words.source(advice))
    if others := [card for card in advice.cards if card != advice.card]:
        say(f"Other cards with some of these results, for --card: {', '.join(others)}.", "dim")
    for each in advice.recommendations if advice.origins or question.blocked else ():
        say(f"\n{verdict.purpose(each)}: {verdict.headline(each)}", "bold")
        if each.setting:
            say(f"\n{each.setting}\n", "bold green")
        say(verdict.summary(each))
        _print_tables(advice_tables.figures(each))
        for line in verdict.exclusions(each):
            say(line, "dim")
    _print_tables(advice_tables.trade_offs(advice) + advice_tables.fastest_by_case(advice))
    if schedule := question.plan.schedule:
        say(f"\nTraffic: {schedule.traffic.name}. {' '.join(words.traffic(advice))}")
    output.print()
    for line in caveats.small_print(advice.caveats):
        say(line, "yellow")


def _print_tables(tables: list[advice_tables.Table]) -> None:
    for table in tables:
        output.print()
        is_text = [name in ("timed as", "fastest correct") for name in table.headings]
        print_table(table.headings, table.cells, left=1 + sum(is_text))
        if table.key:
            say(table.key, "dim")


def print_next_steps(
    advice: Advice, model_argument: str, log_argument: str | None, just_measured: bool
) -> None:
    question = advice.question
    if gap := words.gap(advice):
        say(gap, "bold yellow")
    can_measure_here = question.can_advise_on(local_arch())
    command = words.measuring_command(advice, model_argument, log_argument)
    if command and not (can_measure_here or just_measured):
        say(f"{words.before_the_command(advice)}\n  {command}")
    if commands := words.commands(advice, model_argument, log_argument):
        say("These have an answer for this model:", "bold")
        say("\n".join(f"  {command}" for command in commands))
    if presets := words.other_models(advice):
        say(presets)
    if question.engine.takes_any_backend and not question.blocked:
        others = (n for n in engines_for(question.program or question.model) if n != "pytorch")
        say(f"For a setting to paste, add --engine {' or '.join(others)}.")
    if not just_measured and advice.could_be_improved and can_measure_here:
        say("To measure these cases on this machine, add --measure.")
    if not just_measured and can_verify(question):
        say("To try the best settings in a real vLLM here, add --verify.")


def print_snippets(advice: Advice, every_one: bool) -> None:
    """Where there is a setting to paste, scripts are printed only when asked for."""
    if not (every_one or advice.question.engine.takes_any_backend):
        return
    won = [choice for choice in advice.choices if choice.backend]
    advised = [each.best.name for each in advice.recommendations if each.best][:1]
    of_advised = [choice for choice in won if choice.backend in advised]
    for choice in won if every_one else (of_advised or won)[-1:]:
        name = advice_tables.choice_name(choice, advice.question.diffusion)
        say(f"\n# {choice.backend}: {name}", "bold")
        say((snippet_for(choice) or f"# {NO_SNIPPET}").rstrip())
    if len(won) > 1 and not every_one:
        say("\n--snippets prints a script for every case.", "dim")
