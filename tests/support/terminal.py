"""A person at the terminal."""

import sys

import typer


def at_terminal(monkeypatch, answer=True, meanwhile=lambda: None):
    """Gives the list of the questions that they get. `meanwhile` happens before each answer."""
    questions = []

    def confirm(question):
        questions.append(question)
        meanwhile()
        return answer

    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(typer, "confirm", confirm)
    return questions
