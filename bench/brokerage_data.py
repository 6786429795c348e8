"""The sources of the brokerage project. Each row is a function of its number, so that the rows of
some days are the same whether they are made at once or day by day."""

from __future__ import annotations

from dataclasses import dataclass

from .measure import Connection

MACROS = """
    CREATE OR REPLACE TEMP MACRO pick(i, salt, n) AS (hash(hash(i, salt)) % n::UBIGINT)::BIGINT;
    CREATE OR REPLACE TEMP MACRO money(i, salt, n)
        AS (pick(i, salt, 100 * n) / 100)::DECIMAL(12, 2);
    CREATE OR REPLACE TEMP MACRO word(i, salt, n)
        AS 'n' || substr(md5(pick(i, salt, n)::TEXT), 1, 7);
    CREATE OR REPLACE TEMP MACRO ticker(i) AS 'S' || lpad(i::TEXT, 5, '0');
    CREATE OR REPLACE TEMP MACRO on_day(day) AS DATE '2024-01-01' + day::INT;
    -- The rows of one kind have an hour of each day to themselves, so that parents come first.
    CREATE OR REPLACE TEMP MACRO moment(i, daily, hour) AS on_day(i // daily) + to_hours(hour)
        + to_microseconds(i % daily * 3600000000 // daily)"""
BROKERS = 1500
FIXED = {
    "calendar": "on_day(i) AS day, i % 45 = 0 AS is_holiday FROM range(1100)",
    "employee": f"""i AS id, i // 20 AS manager_id, word(i, 1, 900) AS first_name,
        word(i, 2, 9000) AS last_name, if(i < {BROKERS}, 314, 500 + i % 40) AS job_code,
        word(i, 3, 60) AS branch FROM range(5000)""",
    "industry": "i AS id, word(i, 1, 9000) AS name, 'sector ' || i % 12 AS sector FROM range(100)",
    "tax_rate": "i AS id, (i / 200)::DECIMAL(5, 4) AS rate FROM range(50)",
    "trade_type": """i AS id,
        ['market buy', 'market sell', 'limit buy', 'limit sell'][i + 1] AS name,
        i % 2 = 1 AS is_sell FROM range(4)""",
    "prospect": """i AS id, word(3 * i, 2, 9000) AS last_name, word(3 * i, 1, 900) AS first_name,
        pick(3 * i, 3, 99999)::TEXT AS postal_code, pick(i, 4, 300000) AS income,
        pick(i, 5, 2000000) AS net_worth, 300 + pick(i, 6, 550) AS credit_rating
        FROM range(40000)""",
}


@dataclass(frozen=True)
class Brokerage:
    """At `scale` 1 a day has 1,800 trades and prices for 2,000 securities."""

    scale: float

    def per_day(self, rows: int) -> int:
        return max(2, round(rows * self.scale))

    def add_days(self, con: Connection, start: int, stop: int) -> None:
        con.execute(f"CREATE SCHEMA IF NOT EXISTS raw; {MACROS}")
        if start == 0:
            for table, rows in FIXED.items():
                con.execute(f"CREATE TABLE raw.{table} AS SELECT {rows} r(i)")
        for table, (moment, rows) in self.growing(start, stop).items():
            within = f"{moment} >= on_day({start}) AND {moment} < on_day({stop})"
            verb = f"INSERT INTO raw.{table}" if start else f"CREATE TABLE raw.{table} AS"
            con.execute(f"{verb} FROM ({rows}) WHERE {within} ORDER BY {moment}")

    def growing(self, start: int, stop: int) -> dict[str, tuple[str, str]]:
        """For each table, its column of time and a query for at least its rows of those days."""
        customers, accounts, companies = map(self.per_day, (100, 200, 1000))
        securities, trades, watches = 2 * companies, self.per_day(1800), self.per_day(1000)

        def numbers(daily: int, earlier: int = 0) -> str:
            return f"FROM range({max(0, start - earlier) * daily}, {stop * daily}) r(i)"

        def existing(salt: int, daily: int, of_daily: int) -> str:
            return f"pick(i, {salt}, (i // {daily} + 1) * {of_daily})"

        def versions(new: int, changed: int, hour: int) -> str:
            """Each day has `new` ids, and `changed` versions of those so far."""
            return f"""(SELECT i AS id, 0 AS version, moment(i, {new}, {hour}) AS acted_at
                {numbers(new)}
                UNION ALL SELECT {existing(9, changed, new)}, i + 1,
                moment(i, {changed}, {hour + 1})
                {numbers(changed)})"""

        def records(count: int, changed: int) -> str:
            """All ids are there from the start, and each day has `changed` versions."""
            return f"""(SELECT i AS id, 0 AS version, on_day(0)::TIMESTAMP AS posted_at
                FROM range({count}) r(i)
                UNION ALL SELECT pick(i, 9, {count}), i + 1, moment(i, {changed}, 5)
                {numbers(changed)})"""

        # A trade ends on its day or the next.
        trade = f"""(SELECT i, moment(i, {trades}, 10) AS placed_at,
            {existing(1, trades, accounts)} AS account_id,
            placed_at + to_hours(if(pick(i, 2, 10) < 3, 26, 2)) AS closed_at,
            pick(i, 3, 20) > 0 AS is_done,
            pick(i, 4, 4) AS trade_type_id, 10 * (1 + pick(i, 5, 80)) AS quantity,
            20 + money(i, 6, 10) AS price, quantity * if(trade_type_id % 2 = 1, -1, 1) AS bought
            {numbers(trades, 1)})"""
        watch = f"""(SELECT i, {existing(1, watches, customers)} AS customer_id,
            ticker(pick(i, 2, {securities})) AS symbol,
            moment(i, {watches}, 14) AS acted_at {numbers(watches, 60)})"""
        return {
            "customer_action": (
                "acted_at",
                f"""SELECT id AS customer_id, acted_at,
                CASE WHEN version = 0 THEN 'NEW' WHEN version % 10 = 0 THEN 'INACT'
                ELSE 'UPDCUST' END AS action,
                word(id, 1, 900) AS first_name, word(id, 2, 9000) AS last_name,
                word(id, version, 1000000) || '@Example.com' AS email,
                pick(id, 3, 99999)::TEXT AS postal_code,
                if(id % 5 = 0, 'Canada', 'United States') AS country,
                1 + pick(id, version, 3) AS tier,
                pick(id, 4, 50) AS tax_id FROM {versions(customers, self.per_day(60), 1)}""",
            ),
            "account_action": (
                "acted_at",
                f"""SELECT id AS account_id, acted_at,
                CASE WHEN version = 0 THEN 'ADDACCT' WHEN version % 10 = 0 THEN 'CLOSEACCT'
                ELSE 'UPDACCT' END AS action,
                id * {customers} // {accounts} AS customer_id,
                pick(id, version, {BROKERS}) AS broker_id,
                pick(id, 2, 3) AS tax_status, md5(id || ' ' || version) AS description
                FROM {versions(accounts, self.per_day(80), 3)}""",
            ),
            "company_record": (
                "posted_at",
                f"""SELECT id AS company_id, posted_at, word(id, 1, 1000000) AS name,
                pick(id, 2, 100) AS industry_id,
                ['AAA', 'AA', 'A', 'BBB', 'BB'][1 + pick(id, version, 5)] AS rating,
                word(id, version, 9000) AS ceo FROM {records(companies, self.per_day(2))}""",
            ),
            "security_record": (
                "posted_at",
                f"""SELECT ticker(id) AS symbol, posted_at, id // 2 AS company_id,
                ['NYSE', 'NASDAQ', 'AMEX'][1 + id % 3] AS exchange,
                1000 * pick(id, version, 900000) AS shares_outstanding,
                money(id, version, 3) AS dividend FROM {records(securities, self.per_day(3))}""",
            ),
            "financial_record": (
                "posted_at",
                f"""SELECT i % {companies} AS company_id, moment(i, {companies}, 6) AS posted_at,
                money(i, 1, 9000000) AS revenue, money(i, 2, 900000) AS earnings,
                money(i, 3, 4) AS eps
                {numbers(companies)} WHERE (i // {companies} + i % {companies}) % 91 = 0""",
            ),
            "daily_market": (
                "day",
                f"""SELECT on_day(i // {securities}) AS day, ticker(i % {securities}) AS symbol,
                (50 + 30 * sin(i // {securities} / 70 + i % {securities}))::DECIMAL(8, 2) +
                money(i, 1, 5) AS close,
                close + money(i, 2, 2) AS high, close - money(i, 3, 2) AS low,
                pick(i, 4, 900000) AS volume
                {numbers(securities)}""",
            ),
            "trade": (
                "placed_at",
                f"""SELECT i AS id, placed_at, account_id,
                ticker(pick(i, 7, {securities})) AS symbol,
                trade_type_id, i % 5 > 0 AS is_cash, quantity,
                price + money(i, 8, 1) AS bid_price, price,
                money(i, 9, 50) AS fee, money(i, 10, 80) AS commission,
                word(i, 11, 9000) AS executor FROM {trade}""",
            ),
            "trade_history": (
                "changed_at",
                f"""SELECT i AS trade_id, placed_at AS changed_at, 'SBMT' AS status FROM {trade}
                UNION ALL SELECT i, closed_at, if(is_done, 'CMPT', 'CNCL') FROM {trade}""",
            ),
            "holding_history": (
                "held_at",
                f"""SELECT i AS trade_id, closed_at AS held_at,
                800 + 10 * pick(i, 12, 80) AS before_quantity,
                before_quantity + bought AS after_quantity
                FROM {trade} WHERE is_done""",
            ),
            "cash_transaction": (
                "booked_at",
                f"""SELECT i AS id, account_id, closed_at AS booked_at,
                (-bought * price)::DECIMAL(12, 2) AS amount, 'trade ' || md5(i::TEXT) AS description
                FROM {trade} WHERE is_done""",
            ),
            "watch_history": (
                "acted_at",
                f"""SELECT customer_id, symbol, acted_at, 'ACTV' AS action FROM {watch}
                UNION ALL SELECT customer_id, symbol, acted_at + to_days(1 + pick(i, 3, 59)::INT),
                'CNCL'
                FROM {watch} WHERE pick(i, 4, 10) < 3""",
            ),
        }
