//! Objects: a value on each member of a team, with handlers of its own.

use std::any::{Any, TypeId, type_name};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::object_id::ObjectId;
use super::registration::{self, await_messages, register};
use super::rpc::{self, Spawner};
use super::typed::Addressee;
use super::uneven::into_vec;
use super::{builder, bulk};
use crate::collective::{MessageCounts, Signature};
use crate::runtime::{Caller, Name};
use crate::{BulkRpc, Context, Error, Job, Op, Result, Rpc, Team};

type OnCall<S> = dyn Fn(Object<S>, Caller, &[u8]) + Send + Sync;

struct Method<S> {
    name: Name,
    /// Its number in this rank's reports.
    code: u16,
    types: (TypeId, &'static str),
    is_async: bool,
    run: Box<OnCall<S>>,
}

struct Instance<S> {
    team: Team,
    counts: Arc<MessageCounts>,
    state: S,
    /// In order of their names' hashes.
    methods: Vec<Method<S>>,
}

/// A value on each member of a team, with handlers of its own. It is made after the job has started,
/// so a library can make as many as it needs, of any types, without a part in `main`.
///
/// Ranks given to its methods are the team's, while [`Context::sender`] is the job's. Clones are cheap
/// and name the same object, which stays until it is [released](Self::release) or the job finishes.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use farside::{Job, Object, Rpc};
///
/// const TICKET: Rpc<(), u64> = Rpc::new("ticket");
///
/// let job = Job::builder().start()?;
/// let counter = Object::builder(&job.world(), AtomicU64::new(0))
///     .on(TICKET, |_, next, ()| next.fetch_add(1, Relaxed))
///     .create()
///     .wait()?;
/// assert!(counter.call(0, TICKET, &()).wait()? < job.size() as u64);
/// counter.release().wait()?;
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Object<S>(Arc<Instance<S>>);

/// An [`Object`]'s handlers, before it is made. They keep to the [rules](crate::Builder#handlers) of
/// the job's, and their names need only differ from each other.
#[must_use = "nothing happens until `create` is called"]
pub struct ObjectBuilder<S> {
    instance: Instance<S>,
    spawner: Option<Spawner>,
}

impl<S: Send + Sync + 'static> ObjectBuilder<S> {
    fn add<Id: 'static>(mut self, name: Name, is_async: bool, run: Box<OnCall<S>>) -> Self {
        let (code, types) = (
            self.instance.team.runtime().handlers().intern(name),
            (TypeId::of::<Id>(), type_name::<Id>()),
        );
        (self.instance.methods).push(Method {
            name,
            code,
            types,
            is_async,
            run,
        });
        self
    }

    /// Handles calls and one-way messages, with this member's value.
    pub fn on<A, R>(
        self,
        rpc: Rpc<A, R>,
        handler: impl Fn(&Context, &S, A) -> R + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + 'static,
        R: Serialize + 'static,
    {
        let run = move |object: Object<S>, caller, bytes: &[u8]| {
            rpc::serve(caller, bytes, |context, argument| {
                handler(context, object.state(), argument)
            });
        };
        self.add::<Rpc<A, R>>(rpc.name, false, Box::new(run))
    }

    /// Handles them in a task, which may start operations and await them. It runs where the job's
    /// [async handlers](crate::Builder::on_async) would, or else on the tokio runtime of [`create`](Self::create).
    pub fn on_async<A, R, F>(
        mut self,
        rpc: Rpc<A, R>,
        handler: impl Fn(Context, Object<S>, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: Future<Output = R> + Send + 'static,
    {
        let (handler, spawner) = (
            Arc::new(handler),
            self.spawner.get_or_insert_default().clone(),
        );
        let run = move |object, caller, bytes: &[u8]| {
            let handler = handler.clone();
            rpc::serve_async(caller, bytes, &spawner, move |context, argument| {
                handler(context, object, argument)
            });
        };
        self.add::<Rpc<A, R>>(rpc.name, true, Box::new(run))
    }

    /// Handles bulk calls, as [`Builder::on_bulk`](crate::Builder::on_bulk) does.
    pub fn on_bulk<A, T, R>(
        self,
        rpc: BulkRpc<A, T, R>,
        handler: impl Fn(&Context, &S, A, &mut Vec<T>) -> R + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + 'static,
        T: Pod + Send + Sync,
        R: Serialize + 'static,
    {
        let handler = Arc::new(handler);
        let run = move |object: Object<S>, caller, bytes: &[u8]| {
            let handler = handler.clone();
            bulk::serve(caller, bytes, move |context, argument, data| {
                handler(context, object.state(), argument, data)
            });
        };
        self.add::<BulkRpc<A, T, R>>(rpc.name, false, Box::new(run))
    }

    /// Makes the object. It is collective, and every member gives the same type and handlers.
    ///
    /// A handler may run before this has ended here, since other members may be quicker.
    #[track_caller]
    pub fn create(self) -> Op<Object<S>> {
        let (mut instance, spawner) = (self.instance, self.spawner);
        let team = instance.team.clone();
        instance.methods.sort_by_key(|it| it.name.hash());
        let describe = |it: &Method<S>| {
            format!(
                "{}{} as `{}`",
                if it.is_async { "async " } else { "" },
                it.name,
                it.types.1
            )
        };
        let handlers = instance
            .methods
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join("\n");
        let signature = Signature::new("an object's creation").of::<S>();
        let twice = instance
            .methods
            .windows(2)
            .find(|pair| pair[0].name.hash() == pair[1].name.hash());
        let checked = match twice {
            Some(pair) => Err(Error::Invalid(format!("{} has two handlers", pair[0].name))),
            None => spawner.map_or(Ok(()), |it| builder::share_spawner(team.runtime(), &it)),
        };
        let make = move |counts| checked.map(|()| Arc::new(Instance { counts, ..instance }));
        register(&team, (signature, handlers), make, on_method::<S>, Object)
    }
}

fn on_method<S: Send + Sync + 'static>(
    value: Arc<dyn Any + Send + Sync>,
    mut caller: Caller,
    hash: u64,
    bytes: &[u8],
) {
    let instance: Arc<Instance<S>> = value
        .downcast()
        .expect("it was registered with this function");
    caller.count_in(&instance.counts);
    match instance
        .methods
        .binary_search_by_key(&hash, |it| it.name.hash())
    {
        Ok(place) => {
            let method = &instance.methods[place];
            caller.set_method(method.code);
            (method.run)(Object(instance.clone()), caller, bytes);
        }
        Err(_) => caller.refuse(),
    }
}

impl<S: Send + Sync + 'static> Object<S> {
    /// Begins an object on `team`, whose value on this member is `state`.
    pub fn builder(team: &Team, state: S) -> ObjectBuilder<S> {
        let (team, methods) = (team.clone(), Vec::new());
        ObjectBuilder {
            instance: Instance {
                team,
                counts: Arc::default(),
                state,
                methods,
            },
            spawner: None,
        }
    }

    /// This member's value.
    pub fn state(&self) -> &S {
        &self.0.state
    }

    /// The team that made it.
    pub fn team(&self) -> &Team {
        &self.0.team
    }

    /// Its name, which can travel in a message.
    pub fn id(&self) -> ObjectId<S> {
        ObjectId::new(self.0.counts.id())
    }

    /// This rank's handle on the object that `id` names. Handlers may call it.
    pub fn find(job: &Job, id: ObjectId<S>) -> Result<Self> {
        let (runtime, rank) = (job.runtime(), job.rank());
        runtime.check_running()?;
        let why = match runtime.registry().get(id.number())?.map(Arc::downcast) {
            Some(Ok(instance)) => return Ok(Self(instance)),
            Some(Err(_)) => format!("the object is not a `{}`", type_name::<S>()),
            None => format!(
                "rank {rank} has no such object: it belongs to another job, or to a team without this rank"
            ),
        };
        Err(Error::Invalid(why))
    }

    /// As [`Job::call`], for a handler of this object on the member `rank`.
    #[track_caller]
    pub fn call<A, R>(&self, rank: usize, rpc: Rpc<A, R>, argument: &A) -> Op<R>
    where
        A: Serialize + 'static,
        R: DeserializeOwned + 'static,
    {
        rpc::call(
            self.team().runtime(),
            self.addressee::<Rpc<A, R>>(rank, rpc.name),
            argument,
        )
    }

    /// As [`Job::send`].
    #[track_caller]
    pub fn send<A: Serialize + 'static>(
        &self,
        rank: usize,
        rpc: Rpc<A, ()>,
        argument: &A,
    ) -> Op<()> {
        rpc::send(
            self.team().runtime(),
            self.addressee::<Rpc<A, ()>>(rank, rpc.name),
            argument,
        )
    }

    /// As [`Job::call_bulk`].
    #[track_caller]
    pub fn call_bulk<'a, A, T, R>(
        &self,
        rank: usize,
        rpc: BulkRpc<A, T, R>,
        argument: &A,
        data: impl Into<Cow<'a, [T]>>,
    ) -> Op<(R, Vec<T>)>
    where
        A: Serialize + 'static,
        T: Pod + Send + Sync,
        R: DeserializeOwned + Send + 'static,
    {
        let to = self.addressee::<BulkRpc<A, T, R>>(rank, rpc.name);
        bulk::call(self.team().runtime(), to, argument, into_vec(data))
    }

    /// Ends the object, once every message for it is handled. It is collective, and waits for no other
    /// traffic. If a member has failed, so does this, but the object is released here all the same.
    ///
    /// Messages for it then give [`Error::Released`]. Its value goes with the last clone. If none is left,
    /// it is dropped as if by a plain handler, so release what it holds first.
    #[track_caller]
    pub fn release(self) -> Op<()> {
        let (team, counts) = (self.team().clone(), self.0.counts.clone());
        drop(self);
        await_messages(
            (&team, "an object's release"),
            &counts,
            registration::release,
        )
    }

    /// With the member's rank in the job.
    fn addressee<Id: 'static>(&self, rank: usize, name: Name) -> Result<(usize, Addressee<'_>)> {
        let Instance {
            team,
            counts,
            methods,
            ..
        } = &*self.0;
        team.communicator().check(rank)?;
        team.runtime().registry().get(counts.id())?;
        let method = methods.binary_search_by_key(&name.hash(), |it| it.name.hash());
        let why = match method.map(|place| &methods[place]) {
            Ok(&Method {
                code,
                types,
                is_async,
                ..
            }) if types.0 == TypeId::of::<Id>() => {
                let method = Some([counts.id(), name.hash()]);
                return Ok((
                    team.members()[rank],
                    Addressee {
                        code,
                        method,
                        is_async,
                        counts: Some(counts),
                    },
                ));
            }
            Ok(_) => format!("{name} is registered with other types"),
            Err(_) => format!("the object has no handler for {name}"),
        };
        Err(Error::Invalid(why))
    }
}

impl<S> Clone for Object<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Object<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("team", &self.0.team)
            .finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for ObjectBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObjectBuilder").finish_non_exhaustive()
    }
}
