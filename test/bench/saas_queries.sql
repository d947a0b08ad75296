-- Dashboard and report queries over saas_data.sql, as BI tools and ORMs write them. "-- name:" starts
-- each query, and every result has a total order. app_now() stands in for now().
-- After the name, a "-- setup:" line runs first, and a "-- check:" line reads what a write wrote.
-- Neither is timed, and a query that has one runs in a transaction that is rolled back.

-- name: mb_revenue_by_month
SELECT DATE_TRUNC('month', "public"."orders"."created_at") AS "created_at", SUM("public"."orders"."total") AS "sum"
FROM "public"."orders"
WHERE ("public"."orders"."status" = CAST('paid' AS "order_status")) OR ("public"."orders"."status" = CAST('shipped' AS "order_status"))
GROUP BY DATE_TRUNC('month', "public"."orders"."created_at") ORDER BY DATE_TRUNC('month', "public"."orders"."created_at") ASC;

-- name: mb_orders_by_week_sunday
SELECT (DATE_TRUNC('week', (orders.created_at + INTERVAL '1 day')) + INTERVAL '-1 day') AS created_at, COUNT(*) AS count
FROM orders GROUP BY 1 ORDER BY 1 ASC;

-- name: mb_last_30_days
SELECT CAST(orders.created_at AS date) AS created_at, COUNT(*) AS count, AVG(orders.total) AS avg
FROM orders
WHERE orders.created_at >= CAST((app_now() + INTERVAL '-30 day') AS date) AND orders.created_at < CAST(app_now() AS date)
GROUP BY CAST(orders.created_at AS date) ORDER BY CAST(orders.created_at AS date) ASC;

-- name: mb_binned_totals
SELECT (FLOOR((orders.total / 100.0)) * 100.0) AS total, COUNT(*) AS count FROM orders GROUP BY 1 ORDER BY 1 ASC;

-- name: mb_implicit_joins
SELECT products__via__product_id.category AS category, DATE_TRUNC('quarter', orders__via__order_id.created_at) AS created_at,
       SUM(order_items.quantity * order_items.unit_price) AS sum
FROM order_items
LEFT JOIN products AS products__via__product_id ON order_items.product_id = products__via__product_id.id
LEFT JOIN orders AS orders__via__order_id ON order_items.order_id = orders__via__order_id.id
GROUP BY 1, 2 ORDER BY 1 ASC, 2 ASC;

-- name: mb_json_field
SELECT (events.props #>> array['utm', 'source']::text[])::text AS source, COUNT(*) AS count,
       SUM((events.props #>> array['value']::text[])::decimal) AS sum
FROM events GROUP BY 1 ORDER BY 1 ASC;

-- name: mb_share_and_cumulative
SELECT source.m, source.share, SUM(source.n) OVER (ORDER BY source.m ROWS UNBOUNDED PRECEDING) AS cumulative
FROM (SELECT DATE_TRUNC('month', created_at) AS m, COUNT(*) AS n,
             CAST(SUM(CASE WHEN status = 'refunded' THEN 1 ELSE 0.0 END) AS float) / NULLIF(COUNT(*), 0) AS share
      FROM orders GROUP BY 1) AS source ORDER BY 1;

-- name: mb_filter_values
SELECT events.path AS path FROM events WHERE LOWER(events.path) LIKE '%report%' GROUP BY events.path ORDER BY events.path ASC LIMIT 1000;

-- name: ss_top_series
SELECT DATE_TRUNC('week', occurred_at) AS __timestamp, path AS path, COUNT(*) AS count
FROM events
JOIN (SELECT path AS path__, COUNT(*) AS mme_inner__ FROM events
      WHERE occurred_at >= TO_TIMESTAMP('2024-07-01 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US')
      GROUP BY path ORDER BY mme_inner__ DESC, path LIMIT 5) AS series_limit ON path = path__
WHERE occurred_at >= TO_TIMESTAMP('2024-07-01 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US')
GROUP BY 1, 2 ORDER BY count DESC, 1, 2 LIMIT 10000;

-- name: ss_heatmap_local_time
SELECT EXTRACT(dow FROM occurred_at AT TIME ZONE 'America/New_York') AS dow, EXTRACT(hour FROM occurred_at AT TIME ZONE 'America/New_York') AS hour, COUNT(*)
FROM events GROUP BY 1, 2 ORDER BY 1, 2;

-- name: ss_to_char_month
SELECT to_char(created_at, 'YYYY-MM') AS month, currency, SUM(total - COALESCE(discount, 0)) AS net FROM orders GROUP BY 1, 2 ORDER BY 1, 2;

-- name: ss_rollup
SELECT a.plan, a.country, count(*) AS orders, sum(o.total) AS revenue
FROM orders o JOIN accounts a ON a.id = o.tenant_id GROUP BY ROLLUP (a.plan, a.country) ORDER BY 1, 2;

-- name: ss_grouping_sets
SELECT kind, date_trunc('month', occurred_at) AS month, count(*), grouping(kind, date_trunc('month', occurred_at)) AS g
FROM events GROUP BY GROUPING SETS ((kind, date_trunc('month', occurred_at)), (kind), ()) ORDER BY 4, 1, 2;

-- name: gf_time_group_7d
SELECT floor(extract(epoch from occurred_at) / 3600) * 3600 AS "time", kind::text AS metric, count(*) AS value
FROM events WHERE occurred_at BETWEEN '2024-12-24T00:00:00Z' AND '2024-12-31T00:00:00Z' GROUP BY 1, 2 ORDER BY 1, 2;

-- name: gf_time_group_90d
SELECT floor(extract(epoch from occurred_at) / 21600) * 21600 AS "time", avg(duration_ms) AS latency
FROM events WHERE occurred_at BETWEEN '2024-10-02T00:00:00Z' AND '2024-12-31T00:00:00Z' GROUP BY 1 ORDER BY 1;

-- name: gf_last_6_hours
SELECT floor(extract(epoch from occurred_at) / 300) * 300 AS "time", count(*) AS value
FROM events WHERE occurred_at BETWEEN '2024-12-30T06:00:00Z' AND '2024-12-30T12:00:00Z' GROUP BY 1 ORDER BY 1;

-- name: gf_latency_percentiles
SELECT date_trunc('day', occurred_at) AS "time", percentile_cont(0.5) WITHIN GROUP (ORDER BY duration_ms) AS p50,
       percentile_cont(0.95) WITHIN GROUP (ORDER BY duration_ms) AS p95, percentile_cont(0.99) WITHIN GROUP (ORDER BY duration_ms) AS p99
FROM events WHERE occurred_at >= app_now() - interval '90 days' AND occurred_at < app_now() GROUP BY 1 ORDER BY 1;

-- name: gf_error_rate
SELECT date_bin('1 day', occurred_at, '2024-01-01') AS "time", round(100.0 * count(*) FILTER (WHERE kind = 'error') / count(*), 3) AS pct
FROM events WHERE occurred_at >= app_now() - interval '30 days' AND occurred_at < app_now() GROUP BY 1 ORDER BY 1;

-- name: gf_histogram
SELECT width_bucket(duration_ms, 0, 3000, 30) AS bucket, count(*) FROM events WHERE duration_ms IS NOT NULL GROUP BY 1 ORDER BY 1;

-- name: gap_fill_cte
WITH daily AS (SELECT date_trunc('day', created_at) AS day, sum(total) AS revenue FROM orders WHERE created_at >= '2024-07-01' GROUP BY 1)
SELECT d, coalesce(revenue, 0) FROM generate_series(timestamptz '2024-07-01', '2024-12-31', '1 day') d LEFT JOIN daily ON day = d ORDER BY d;

-- name: gap_fill_equijoin
SELECT d::date, count(o.id), coalesce(sum(o.total), 0)
FROM generate_series(timestamptz '2024-01-01', '2024-12-31', '1 day') d LEFT JOIN orders o ON date_trunc('day', o.created_at) = d
GROUP BY d ORDER BY d;

-- name: gap_fill_range_join
SELECT d::date, count(o.id), coalesce(sum(o.total), 0)
FROM generate_series(timestamptz '2024-10-01', '2024-12-31', '1 day') d
LEFT JOIN orders o ON o.created_at >= d AND o.created_at < d + interval '1 day' GROUP BY d ORDER BY d;

-- name: tenant_local_day
SELECT (o.created_at AT TIME ZONE a.tz)::date AS day, count(*), sum(o.total)
FROM orders o JOIN accounts a ON a.id = o.tenant_id WHERE a.deleted_at IS NULL GROUP BY 1 ORDER BY 1;

-- name: dau
SELECT date_trunc('day', occurred_at, 'America/Los_Angeles') AS day, count(DISTINCT user_id) FROM events GROUP BY 1 ORDER BY 1;

-- name: dau_wau_mau
SELECT count(DISTINCT user_id) FILTER (WHERE occurred_at >= app_now() - interval '1 day') AS dau,
       count(DISTINCT user_id) FILTER (WHERE occurred_at >= app_now() - interval '7 days') AS wau, count(DISTINCT user_id) AS mau
FROM events WHERE occurred_at >= app_now() - interval '30 days' AND occurred_at < app_now();

-- name: rolling_7d_actives
SELECT d::date, count(DISTINCT e.user_id)
FROM generate_series(timestamptz '2024-12-18', '2024-12-31', '1 day') d
JOIN events e ON e.occurred_at > d - interval '7 days' AND e.occurred_at <= d GROUP BY 1 ORDER BY 1;

-- name: sessions_and_visitors
SELECT date_trunc('month', occurred_at) AS month, count(DISTINCT session_id) AS sessions, count(DISTINCT ip) AS ips FROM events GROUP BY 1 ORDER BY 1;

-- name: bounce_and_session_length
SELECT date_trunc('month', started) AS month, count(*), avg(ended - started) AS length, avg((views <= 1)::int) AS bounce
FROM (SELECT session_id, min(occurred_at) AS started, max(occurred_at) AS ended, count(*) FILTER (WHERE kind = 'page_view') AS views
      FROM events GROUP BY session_id) s GROUP BY 1 ORDER BY 1;

-- name: funnel_one_pass
SELECT count(viewed) AS viewed, count(*) FILTER (WHERE carted > viewed) AS carted, count(*) FILTER (WHERE carted > viewed AND bought > carted) AS bought
FROM (SELECT user_id, min(occurred_at) FILTER (WHERE kind = 'page_view') AS viewed, min(occurred_at) FILTER (WHERE kind = 'add_to_cart') AS carted,
             min(occurred_at) FILTER (WHERE kind = 'purchase') AS bought FROM events GROUP BY user_id) u;

-- name: funnel_cte_joins
WITH viewed AS (SELECT user_id, min(occurred_at) AS t FROM events WHERE kind = 'page_view' AND occurred_at >= '2024-07-01' GROUP BY 1),
carted AS (SELECT e.user_id, min(e.occurred_at) AS t FROM events e JOIN viewed v ON v.user_id = e.user_id
           AND e.occurred_at BETWEEN v.t AND v.t + interval '7 days' WHERE e.kind = 'add_to_cart' GROUP BY 1),
bought AS (SELECT e.user_id, min(e.occurred_at) AS t FROM events e JOIN carted c ON c.user_id = e.user_id
           AND e.occurred_at BETWEEN c.t AND c.t + interval '7 days' WHERE e.kind = 'purchase' GROUP BY 1)
SELECT 1 AS step, count(*) FROM viewed UNION ALL SELECT 2, count(*) FROM carted UNION ALL SELECT 3, count(*) FROM bought ORDER BY 1;

-- name: retention_by_signup
SELECT date_trunc('month', u.created_at) AS cohort,
       extract(year FROM age(date_trunc('month', e.occurred_at), date_trunc('month', u.created_at))) * 12
       + extract(month FROM age(date_trunc('month', e.occurred_at), date_trunc('month', u.created_at))) AS month_n,
       count(DISTINCT e.user_id)
FROM users u JOIN events e ON e.user_id = u.id WHERE u.created_at >= '2024-01-01' GROUP BY 1, 2 ORDER BY 1, 2;

-- name: retention_by_first_order
WITH firsts AS (SELECT user_id, date_trunc('week', min(created_at))::date AS cohort FROM orders GROUP BY 1),
activity AS (SELECT DISTINCT user_id, date_trunc('week', created_at)::date AS week FROM orders)
SELECT cohort, (week - cohort) / 7 AS week_n, count(*) FROM firsts JOIN activity USING (user_id) GROUP BY 1, 2 ORDER BY 1, 2;

-- name: cohort_ltv
SELECT date_trunc('month', u.created_at) AS cohort, (o.created_at::date - u.created_at::date) / 30 AS period, sum(o.total)
FROM orders o JOIN users u ON u.id = o.user_id GROUP BY 1, 2 ORDER BY 1, 2;

-- name: sessionise_lag
WITH gaps AS (SELECT user_id, occurred_at,
                     CASE WHEN occurred_at - lag(occurred_at) OVER (PARTITION BY user_id ORDER BY occurred_at) <= interval '30 minutes' THEN 0 ELSE 1 END AS is_new
              FROM events)
SELECT date_trunc('month', occurred_at) AS month, sum(is_new) AS sessions, count(*) AS events FROM gaps GROUP BY 1 ORDER BY 1;

-- name: next_page_lead
SELECT path, next_path, count(*)
FROM (SELECT path, lead(path) OVER (PARTITION BY session_id ORDER BY occurred_at) AS next_path
      FROM events WHERE kind = 'page_view' AND occurred_at >= '2024-10-01') p
WHERE next_path IS NOT NULL GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 20;

-- name: latest_order_distinct_on
SELECT status, count(*), sum(total) FROM (SELECT DISTINCT ON (user_id) user_id, status, total FROM orders ORDER BY user_id, created_at DESC) l GROUP BY 1 ORDER BY 1;

-- name: latest_event_per_tenant
SELECT DISTINCT ON (tenant_id) tenant_id, occurred_at, kind, path FROM events ORDER BY tenant_id, occurred_at DESC;

-- name: top3_orders_per_tenant
SELECT tenant_id, id, total FROM (SELECT tenant_id, id, total, row_number() OVER (PARTITION BY tenant_id ORDER BY total DESC, id) AS rn FROM orders) r
WHERE rn <= 3 ORDER BY tenant_id, rn;

-- name: top3_products_per_category
SELECT * FROM (SELECT p.category, p.name, sum(i.quantity * i.unit_price) AS revenue,
                      row_number() OVER (PARTITION BY p.category ORDER BY sum(i.quantity * i.unit_price) DESC, p.name) AS rn
               FROM order_items i JOIN products p ON p.id = i.product_id GROUP BY 1, 2) r WHERE rn <= 3 ORDER BY category, rn;

-- name: first_touch_array_agg
SELECT landing, count(*) FROM (SELECT user_id, (array_agg(path ORDER BY occurred_at))[1] AS landing FROM events GROUP BY 1) f GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- name: rfm_ntile
SELECT r, f, count(*), round(avg(m), 2)
FROM (SELECT ntile(5) OVER (ORDER BY max(created_at), user_id) AS r, ntile(5) OVER (ORDER BY count(*), user_id) AS f, sum(total) AS m FROM orders GROUP BY user_id) s
GROUP BY 1, 2 ORDER BY 1, 2;

-- name: string_agg_currencies
SELECT tenant_id, count(*), sum(total), string_agg(DISTINCT currency, ',' ORDER BY currency) FROM orders GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 50;

-- name: array_agg_kinds
SELECT tenant_id, array_agg(DISTINCT kind ORDER BY kind), count(*) FROM events WHERE occurred_at >= '2024-10-01' GROUP BY 1 ORDER BY 1;

-- name: jsonb_agg_api_payload
SELECT jsonb_agg(jsonb_build_object('month', m, 'by_status', s) ORDER BY m)
FROM (SELECT m, jsonb_object_agg(status, n) AS s FROM (SELECT date_trunc('month', created_at)::date AS m, status, count(*) AS n FROM orders GROUP BY 1, 2) a GROUP BY m) b;

-- name: mode_and_median
SELECT currency, mode() WITHIN GROUP (ORDER BY coupon), percentile_cont(0.5) WITHIN GROUP (ORDER BY total) FROM orders GROUP BY 1 ORDER BY 1;

-- name: shipping_time
SELECT date_trunc('month', created_at) AS month, avg(shipped_at - created_at), percentile_disc(0.9) WITHIN GROUP (ORDER BY shipped_at - created_at),
       round(avg(extract(epoch FROM shipped_at - created_at) / 3600), 2) AS hours
FROM orders WHERE shipped_at IS NOT NULL GROUP BY 1 ORDER BY 1;

-- name: tags_unnest
SELECT tag, count(*) FROM events, unnest(tags) AS tag GROUP BY 1 ORDER BY 1;

-- name: tags_and_jsonb_filter
SELECT props ->> 'browser' AS browser, count(*) FROM events WHERE 'beta' = ANY (tags) AND props @> '{"utm": {"source": "google"}}' GROUP BY 1 ORDER BY 1;

-- name: jsonb_revenue_by_kind
SELECT date_trunc('month', occurred_at) AS month, sum((props ->> 'value')::numeric) FROM events WHERE kind = 'purchase' AND props ? 'value' GROUP BY 1 ORDER BY 1;

-- name: top_ips
SELECT ip, count(*) FROM events WHERE ip << '10.0.0.0/13' GROUP BY ip ORDER BY 2 DESC, 1 LIMIT 20;

-- name: union_all_activity
SELECT date_trunc('month', at) AS month, what, count(*)
FROM (SELECT created_at AS at, 'order' AS what FROM orders UNION ALL SELECT occurred_at, 'event' FROM events UNION ALL SELECT created_at, 'signup' FROM users) a
GROUP BY 1, 2 ORDER BY 1, 2;

-- name: kpi_tiles
SELECT (SELECT sum(total) FROM orders WHERE status <> 'cancelled') AS gmv, (SELECT count(DISTINCT user_id) FROM orders) AS buyers,
       (SELECT count(*) FROM events) AS events, (SELECT max(created_at) FROM orders) AS latest;

-- name: cte_reused
WITH good AS (SELECT * FROM orders WHERE status IN ('paid', 'shipped'))
SELECT currency, sum(total), round(100 * sum(total) / (SELECT sum(total) FROM good), 2) AS pct FROM good GROUP BY 1 ORDER BY 1;

-- name: exists_buyers
SELECT source, count(*) FROM users u WHERE EXISTS (SELECT 1 FROM events e WHERE e.user_id = u.id AND e.kind = 'purchase') GROUP BY 1 ORDER BY 1;

-- name: not_exists_churned
SELECT count(*) FROM users u WHERE is_active AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.user_id = u.id AND o.created_at >= app_now() - interval '90 days');

-- name: margin_four_tables
SELECT a.plan, p.category, sum(i.quantity * (i.unit_price - p.cost)) AS margin, count(DISTINCT o.id) AS orders
FROM orders o JOIN order_items i ON i.order_id = o.id JOIN products p ON p.id = i.product_id JOIN accounts a ON a.id = o.tenant_id
WHERE o.created_at >= '2024-10-01' AND o.status IN ('paid', 'shipped') GROUP BY 1, 2 ORDER BY 1, 2;

-- name: tenant_big_daily
SELECT occurred_at::date AS day, count(*), count(DISTINCT user_id) FROM events WHERE tenant_id = 1 GROUP BY 1 ORDER BY 1;

-- name: tenant_mid_monthly
SELECT date_trunc('month', created_at) AS month, count(*), sum(total) FROM orders WHERE tenant_id = 5 GROUP BY 1 ORDER BY 1;

-- name: tenant_small_30d
SELECT kind, count(*) FROM events WHERE tenant_id = 300 AND occurred_at >= app_now() - interval '30 days' GROUP BY 1 ORDER BY 1;

-- name: tenant_big_json_30d
SELECT props ->> 'browser' AS browser, count(*) FROM events WHERE tenant_id = 1 AND occurred_at >= app_now() - interval '30 days' GROUP BY 1 ORDER BY 1;

-- name: tenant_top_products
SELECT p.name, sum(i.quantity) AS units FROM orders o JOIN order_items i ON i.order_id = o.id JOIN products p ON p.id = i.product_id
WHERE o.tenant_id = 1 GROUP BY p.id ORDER BY 2 DESC, 1 LIMIT 10;

-- name: rls_usage
-- setup: SET LOCAL ROLE saas_app; SET LOCAL app.tenant_id = '1';
SELECT date_trunc('month', recorded_at) AS month, metric, sum(quantity), sum(cost) FROM usage_records GROUP BY 1, 2 ORDER BY 1, 2;

-- name: dj_annotate_users
SELECT "users"."id", "users"."email", "users"."first_name", "users"."last_name", COUNT("orders"."id") AS "n", SUM("orders"."total") AS "spent"
FROM "users" LEFT OUTER JOIN "orders" ON ("users"."id" = "orders"."user_id") GROUP BY "users"."id" ORDER BY 6 DESC NULLS LAST, 1 LIMIT 25;

-- name: dj_subquery_annotation
SELECT "accounts"."id", "accounts"."name",
       (SELECT SUM(U0."total") AS "s" FROM "orders" U0 WHERE U0."tenant_id" = ("accounts"."id") GROUP BY U0."tenant_id") AS "revenue"
FROM "accounts" ORDER BY 3 DESC NULLS LAST, 1 LIMIT 25;

-- name: dj_trunc_day_tz
SELECT DATE_TRUNC('day', "orders"."created_at" AT TIME ZONE 'Europe/Berlin') AS "day", COUNT("orders"."id") AS "n" FROM "orders"
WHERE ("orders"."created_at" AT TIME ZONE 'Europe/Berlin')::date >= '2024-12-01'::date GROUP BY 1 ORDER BY 1 ASC;

-- name: dj_admin_search_count
SELECT COUNT(*) AS "__count" FROM "orders" INNER JOIN "users" ON ("orders"."user_id" = "users"."id")
WHERE (UPPER("users"."email"::text) LIKE UPPER('%user123%') OR UPPER("orders"."coupon"::text) LIKE UPPER('%user123%'));

-- name: dj_paginator_count
SELECT COUNT(*) AS "__count" FROM "orders" WHERE "orders"."status" = 'shipped';

-- name: rails_page_by_total
SELECT "orders".* FROM "orders" WHERE "orders"."status" IN ('paid', 'shipped') ORDER BY "orders"."total" DESC, "orders"."id" ASC LIMIT 25 OFFSET 500;

-- name: rails_page_recent
SELECT "orders".* FROM "orders" WHERE "orders"."tenant_id" = 1 ORDER BY "orders"."created_at" DESC LIMIT 25;

-- name: rails_count_distinct_join
SELECT COUNT(DISTINCT "users"."id") FROM "users" INNER JOIN "orders" ON "orders"."user_id" = "users"."id" WHERE "orders"."total" > 500 AND "users"."is_active" = TRUE;

-- name: page_with_total_count
SELECT id, total, count(*) OVER () AS total_rows FROM orders WHERE currency = 'USD' ORDER BY total DESC, id LIMIT 25;

-- name: prepared_generic
-- setup: DEALLOCATE ALL; SET LOCAL plan_cache_mode = force_generic_plan; PREPARE p (text, text, timestamptz, timestamptz) AS SELECT date_trunc($1, created_at AT TIME ZONE $2) AS t, count(*), sum(total) FROM orders WHERE created_at >= $3 AND created_at < $4 GROUP BY 1 ORDER BY 1;
EXECUTE p ('week', 'America/New_York', '2024-01-01', '2025-01-01');

-- name: prepared_optional_filters
-- setup: DEALLOCATE ALL; PREPARE p (bigint, order_status[]) AS SELECT currency, count(*), sum(total) FROM orders WHERE ($1 IS NULL OR tenant_id = $1) AND status = ANY ($2) GROUP BY 1 ORDER BY 1;
EXECUTE p (NULL, '{paid,shipped}');

-- name: refresh_matview
-- check: SELECT count(*), sum(orders), sum(revenue), sum(tenant_id * (day - date '2024-01-01') * revenue) FROM daily_revenue;
REFRESH MATERIALIZED VIEW daily_revenue;

-- name: insert_select_rollup
-- check: SELECT * FROM event_rollup ORDER BY day, kind;
INSERT INTO event_rollup SELECT occurred_at::date, kind, count(*), count(DISTINCT user_id) FROM events GROUP BY 1, 2
ON CONFLICT (day, kind) DO UPDATE SET events = excluded.events, users = excluded.users;
