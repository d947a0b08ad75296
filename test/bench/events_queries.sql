-- Queries on events_data.sql in the forms that Grafana, Metabase, Django and dbt generate.
-- Each has a total order, so that its rows can be compared. "-- name:" starts each one.

-- name: grafana_time_group
SELECT floor(extract(epoch FROM ts) / 300) * 300 AS "time", count(*) AS "requests"
FROM events
WHERE ts BETWEEN '2024-06-01T00:00:00Z' AND '2024-06-30T23:59:59Z'
GROUP BY 1 ORDER BY 1;

-- name: grafana_series
SELECT floor(extract(epoch FROM ts) / 3600) * 3600 AS "time", kind AS metric, avg(duration_ms)
FROM events
WHERE ts BETWEEN '2024-03-01T00:00:00Z' AND '2024-05-31T23:59:59Z' AND tenant_id IN ('1', '2', '3')
GROUP BY 1, 2 ORDER BY 1, 2;

-- name: grafana_error_rate
SELECT date_bin('6 hours', ts, TIMESTAMPTZ '2024-01-01') AS "time",
       100.0 * count(*) FILTER (WHERE status >= 500) / count(*) AS "errors"
FROM events GROUP BY 1 ORDER BY 1;

-- name: grafana_p95
SELECT date_trunc('day', ts) AS "time",
       percentile_cont(0.95) WITHIN GROUP (ORDER BY duration_ms) AS "p95"
FROM events WHERE ts >= '2024-07-01T00:00:00Z' GROUP BY 1 ORDER BY 1;

-- name: grafana_variable
SELECT DISTINCT country FROM events ORDER BY 1;

-- name: grafana_slowest
SELECT ts AS "time", path, duration_ms, properties FROM events
WHERE ts > now() - interval '100 years' AND duration_ms IS NOT NULL
ORDER BY duration_ms DESC, id LIMIT 50;

-- name: metabase_by_day
SELECT CAST("public"."events"."ts" AS date) AS "ts", COUNT(*) AS "count"
FROM "public"."events"
GROUP BY CAST("public"."events"."ts" AS date)
ORDER BY CAST("public"."events"."ts" AS date) ASC;

-- name: metabase_by_week
SELECT (DATE_TRUNC('week', ("events"."ts" + INTERVAL '1 day')) + INTERVAL '-1 day') AS "ts",
       SUM("events"."amount") AS "sum"
FROM "public"."events" WHERE "events"."kind" = 'purchase'
GROUP BY 1 ORDER BY 1 ASC;

-- name: metabase_join
SELECT "Tenants"."plan" AS "Tenants__plan", DATE_TRUNC('month', "events"."ts") AS "ts",
       count(distinct "events"."user_id") AS "count"
FROM "public"."events"
LEFT JOIN "public"."tenants" AS "Tenants" ON "events"."tenant_id" = "Tenants"."id"
GROUP BY 1, 2 ORDER BY 1 ASC, 2 ASC;

-- name: metabase_histogram
SELECT FLOOR(("events"."duration_ms" / 250.0)) * 250.0 AS "duration_ms", COUNT(*) AS "count"
FROM "public"."events" GROUP BY 1 ORDER BY 1 ASC;

-- name: metabase_contains
SELECT CAST(extract(hour from "events"."ts") AS integer) AS "ts",
       SUM(CASE WHEN "events"."status" = 404 THEN 1 ELSE 0.0 END) / COUNT(*) AS "share"
FROM "public"."events" WHERE LOWER("events"."path") LIKE '%/api/%'
GROUP BY 1 ORDER BY 1 ASC;

-- name: metabase_cumulative
SELECT month, sum(count(*)) OVER (ORDER BY month) AS "count"
FROM (SELECT DATE_TRUNC('month', ts) AS month FROM events WHERE kind = 'signup') AS "source"
GROUP BY month ORDER BY month;

-- name: django_count
SELECT COUNT(*) AS "__count" FROM "events"
WHERE ("events"."tenant_id" = 7 AND NOT ("events"."country" = 'US' AND "events"."country" IS NOT NULL));

-- name: django_trunc
SELECT date_trunc('day', "events"."ts" AT TIME ZONE 'Europe/Paris')::date AS "day",
       COUNT("events"."id") AS "n", COALESCE(SUM("events"."amount"), 0) AS "revenue"
FROM "events" GROUP BY 1 ORDER BY 1 ASC;

-- name: django_distinct_count
SELECT COUNT(*) FROM (
    SELECT DISTINCT "events"."tenant_id" AS "col1", "events"."path" AS "col2" FROM "events") subquery;

-- name: django_annotate
SELECT "tenants"."id", "tenants"."name", COUNT("events"."id") AS "n", MAX("events"."ts") AS "latest"
FROM "tenants" LEFT OUTER JOIN "events" ON ("tenants"."id" = "events"."tenant_id")
GROUP BY "tenants"."id" ORDER BY 3 DESC, 1 ASC LIMIT 21;

-- name: django_json
SELECT ("events"."properties" ->> 'browser') AS "browser", COUNT("events"."id") AS "n"
FROM "events" WHERE ("events"."properties" -> 'mobile') = 'true'::jsonb
GROUP BY 1 ORDER BY 1 ASC;

-- name: django_page
SELECT "events"."id", "events"."ts", "events"."path", "events"."properties" FROM "events"
WHERE UPPER("events"."kind"::text) = UPPER('Search')
ORDER BY "events"."ts" DESC, "events"."id" DESC LIMIT 100 OFFSET 200;

-- name: dbt_model
with source as (select * from events),
purchases as (select user_id, ts, amount from source where kind = 'purchase' and user_id is not null),
final as (
    select user_id, min(ts) as first_order, max(ts) as last_order, count(*) as orders,
           sum(amount) as lifetime_value
    from purchases group by 1)
select * from final order by lifetime_value desc, user_id limit 100;

-- name: dbt_unique_test
select count(*) as failures, count(*) != 0 as should_warn
from (select id as unique_field, count(*) as n_records
      from events where id is not null group by id having count(*) > 1) dbt_internal_test;

-- name: dbt_incremental
with emptied as (delete from daily_events),
inserted as (
    insert into daily_events
    select cast(ts as date), kind, count(*), sum(amount) from events group by 1, 2
    returning *)
select * from inserted order by day, kind;
