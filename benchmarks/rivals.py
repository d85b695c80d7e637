"""Baseline apps for the throughput benchmark: an empty route, and a conventional survey app."""

import os

from flask import Flask, redirect, render_template_string
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import FlaskForm
from sqlalchemy import text
from wtforms import RadioField

QUESTION_NAMES = [f"q{number}" for number in range(10)]


def create_empty_app() -> Flask:
    app = Flask(__name__)
    app.route("/", methods=["GET", "POST"])(lambda: ("", 204))
    return app


def create_textbook_app(journal_mode: str = "", postgres_url: str = "") -> Flask:
    """Return a survey app that uses Flask-WTF, an ORM and one row per answer.

    It uses SQLite, which syncs each commit by default, unless `postgres_url` is given.
    """
    app = Flask(__name__)
    data_directory = os.environ["BENCHMARK_DATA_DIRECTORY"]
    sqlite_url = f"sqlite:///{data_directory}/{os.getpid()}.sqlite3?timeout=60"
    database_url = postgres_url.replace("postgresql:", "postgresql+psycopg:") or sqlite_url
    app.config.update(SECRET_KEY="benchmark", SQLALCHEMY_DATABASE_URI=database_url)
    db = SQLAlchemy(app)

    class Submission(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        answers = db.relationship("Answer")

    class Answer(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        submission_id = db.Column(db.ForeignKey("submission.id"))
        question, value = db.Column(db.String), db.Column(db.String)

    form_class = type(
        "Survey", (FlaskForm,), {name: RadioField(choices=["0", "1"]) for name in QUESTION_NAMES}
    )

    @app.route("/", methods=["GET", "POST"])
    def handle_form():
        form = form_class()
        if not form.is_submitted():
            return render_template_string("{% for f in form %}{{ f }}{% endfor %}", form=form)
        if not form.validate():
            return "", 400
        db.session.add(
            Submission(
                answers=[Answer(question=name, value=form[name].data) for name in QUESTION_NAMES]
            )
        )
        db.session.commit()
        return redirect("/")

    with app.app_context():
        if journal_mode:
            db.session.execute(text(f"PRAGMA journal_mode = {journal_mode}"))
            db.session.commit()
        db.create_all()
        db.engine.dispose()
    return app
