//! Handlers whose writes commit with the event's completion.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use hookwell::store::{EventKey, Lease};
use hookwell::{Event, Failure, Timestamp};
use sqlx::{Postgres, Row};

use crate::PostgresStore;
use crate::handlers::{Seat, Transaction};
use crate::rows::integer;

/// Marks a job done in its handler's transaction.
pub(crate) struct Completion {
    store: PostgresStore,
    lease: Lease,
    seat: Seat,
}

impl Completion {
    pub(crate) async fn begin(
        store: &PostgresStore,
        event: &Event,
    ) -> Result<(Self, Transaction), Failure> {
        let lease = event.lease().ok_or("the event did not come from a worker or a guard")?;
        let seat = Seat::take(store).await;
        let transaction = seat.begin().await?;
        Ok((Self { store: store.clone(), lease, seat }, transaction))
    }

    pub(crate) async fn commit(self, mut transaction: Transaction) -> Result<(), Failure> {
        let Self { store, lease, seat } = self;
        // This must be the last statement. If one of the handler's statements failed, this one
        // fails too, whereas COMMIT would roll back and report no error.
        let complete = store.statement("SELECT {schema}.complete_v1($1, $2, $3)");
        let complete = complete.bind(lease.key.as_bytes()).bind(lease.token.cast_signed());
        let complete = complete.bind(integer(lease.position));
        if !complete.fetch_one(&mut *transaction).await?.try_get(0)? {
            transaction.rollback().await?;
            return Err("the lease ended before the handler did, so it was rolled back".into());
        }
        transaction.commit().await?;
        seat.end();
        Ok(())
    }
}

impl PostgresStore {
    /// Makes a [`Worker`](hookwell::Worker)'s handler whose writes happen exactly once.
    ///
    /// `handler` gets a transaction and gives it back. The event is then marked done in that
    /// transaction, and both commit or neither does. An error, a panic, a time-out, a crash and a
    /// lease that has expired all roll back.
    ///
    /// Handlers queue for three quarters of the [pool](Self::pool), so that the rest of
    /// the app, a tenant lookup above all, always finds a connection.
    ///
    /// ```no_run
    /// use hookwell::{Event, Failure};
    /// use hookwell_postgres::{PostgresStore, Transaction};
    ///
    /// async fn credit(event: Event, mut tx: Transaction) -> Result<Transaction, Failure> {
    ///     sqlx::query("UPDATE balance SET points = points + 10").execute(&mut *tx).await?;
    ///     Ok(tx)
    /// }
    ///
    /// # fn worker(inbox: hookwell::Inbox, store: PostgresStore) -> hookwell::Worker {
    /// inbox.worker().on("lobyco", "offer.redeemed", store.transactional(credit))
    /// # }
    /// ```
    pub fn transactional<H, F>(
        &self,
        handler: H,
    ) -> impl Fn(Event) -> BoxFuture<'static, Result<(), Failure>> + Clone + Send + Sync + use<H, F>
    where
        H: Fn(Event, Transaction) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Transaction, Failure>> + Send,
    {
        let store = self.clone();
        let handler = Arc::new(handler);
        move |event| {
            let store = store.clone();
            let handler = handler.clone();
            Box::pin(async move {
                let (completion, transaction) = Completion::begin(&store, &event).await?;
                completion.commit(handler(event, transaction).await?).await
            })
        }
    }

    /// Whether a change made at `changed_at` is the newest that `item` has had, in which case the
    /// handler should apply it. Equal times both apply, since senders' clocks are coarse.
    ///
    /// `item` names what is changed, such as `member/42`, within the event's source and tenant.
    /// Other handlers that ask about the same item wait until this transaction ends, and a rollback
    /// discards the recorded time. One small row for each item is kept for good.
    ///
    /// ```no_run
    /// # use hookwell::{Event, Failure};
    /// # use hookwell_postgres::{PostgresStore, Transaction};
    /// # async fn update(store: PostgresStore, event: Event, mut tx: Transaction) -> Result<Transaction, Failure> {
    /// let changed_at = event.occurred_at().ok_or("the event has no time")?;
    /// if store.is_newest(&mut tx, &event, "member/42", changed_at).await? {
    ///     // Write the member's new state in `tx`.
    /// }
    /// # Ok(tx) }
    /// ```
    pub async fn is_newest(
        &self,
        transaction: &mut sqlx::Transaction<'_, Postgres>,
        event: &Event,
        item: &str,
        changed_at: Timestamp,
    ) -> sqlx::Result<bool> {
        let advance = self.statement(
            "INSERT INTO {schema}.versions AS known VALUES ($1, $2::numeric)
             ON CONFLICT (item) DO UPDATE SET changed_at = excluded.changed_at
             WHERE known.changed_at <= excluded.changed_at",
        );
        let item = EventKey::new(event.source(), event.tenant(), item);
        let advance = advance.bind(item.as_bytes()).bind(changed_at.unix_nanos().to_string());
        Ok(advance.execute(&mut **transaction).await?.rows_affected() == 1)
    }
}
