-- Every flight with its airline, its plane and the weather at departure. Some flights have no
-- tail number or no weather reading, hence the left joins.
CALL trickle_view('flight_detail', $$
    SELECT f.time_hour, f.carrier, f.flight, a.name AS airline,
           f.dep_delay, f.arr_delay, p.manufacturer, w.visib
    FROM flight f
    JOIN airline a ON a.carrier = f.carrier
    LEFT JOIN plane p ON p.tailnum = f.tailnum
    LEFT JOIN weather w ON w.origin = f.origin AND w.time_hour = f.time_hour
$$, pk := ['time_hour', 'carrier', 'flight']);

-- Mean and spread of the arrival delay, in minutes.
CALL trickle_view('carrier_delay', $$
    SELECT airline, count(*) AS flights, avg(arr_delay) AS mean, stddev(arr_delay) AS spread
    FROM flight_detail
    GROUP BY ALL
$$);

-- How much of a late departure is still there on arrival.
CALL trickle_view('delay_regression', $$
    SELECT manufacturer, count(*) AS flights,
           regr_slope(arr_delay, dep_delay) AS slope,
           regr_intercept(arr_delay, dep_delay) AS intercept,
           regr_r2(arr_delay, dep_delay) AS r2
    FROM flight_detail
    GROUP BY ALL
$$);

CALL trickle_view('daily_delay', $$
    SELECT origin, make_date(year, month, day) AS date, avg(dep_delay) AS delay
    FROM flight
    GROUP BY ALL
$$);

-- A five-day moving average of the departure delay at each airport.
CALL trickle_accumulate('airport_trend', 'daily_delay', along := 'date', by := 'origin',
    metrics := {moving_average: 'convolution(delay, [0.2, 0.2, 0.2, 0.2, 0.2])'});
