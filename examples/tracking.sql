-- What has happened to each order, in the order in which it happened.
CREATE TABLE timeline (
    step     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id text   NOT NULL,
    type     text   NOT NULL,
    details  jsonb  NOT NULL
);
