"""The reason for a refusal recommends no rewrite that changes the answer."""

from harness import db

LATEST = "SELECT DISTINCT ON (usr) usr, coupon FROM orders ORDER BY usr, at DESC"
REWRITTEN = "SELECT usr, split_exec.first(coupon ORDER BY at DESC) FROM orders GROUP BY usr"


def test_first_is_not_recommended_for_distinct_on(connection):
    connection.execute("""CREATE TABLE orders (usr int, at int, coupon text);
        INSERT INTO orders VALUES (1, 1, 'SAVE10'), (1, 2, NULL)""")
    db.configure(connection, db.STOCK)
    expected = db.ask(connection, LATEST)
    # split_exec.first skips the NULL.
    assert db.ask(connection, REWRITTEN) != expected
    db.configure(connection, db.FORCED)
    assert db.ask(connection, LATEST) == expected
    reasons = db.scalar(
        connection, "SELECT string_agg(reason, ' ') FROM split_exec.check_split(%s)", LATEST
    )
    assert "DISTINCT ON" in reasons
    assert "split_exec.first" not in reasons
