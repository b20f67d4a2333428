/** Anything with a `parse` that throws on a bad value, such as a zod schema. */
export interface Schema<T> {
  parse(input: unknown): T;
}

export interface Definition {
  /** The service that publishes the event, answers the request or holds the state. */
  owner: string;
  name: string;
  /** Part of the subject. Raise it only for a change that older readers cannot ignore. */
  version: number;
}

export interface EventDefinition<Payload> extends Definition {
  payload: Schema<Payload>;
}

export interface RequestDefinition<Request, Reply> extends Definition {
  request: Schema<Request>;
  reply: Schema<Reply>;
}

export interface SnapshotDefinition<State> extends Definition {
  state: Schema<State>;
}

type Draft<D extends Definition> = Omit<D, 'version'> & { version?: number };

/** Something that happened. It is kept in the history, and may arrive late, twice or never. */
export function defineEvent<Payload>(
  draft: Draft<EventDefinition<Payload>>,
): EventDefinition<Payload> {
  return { version: 1, ...draft };
}

/** A question with a deadline. Its handler must be safe to run twice. */
export function defineRequest<Request, Reply>(
  draft: Draft<RequestDefinition<Request, Reply>>,
): RequestDefinition<Request, Reply> {
  return { version: 1, ...draft };
}

/** A state that one service owns, and that others read whole. */
export function defineSnapshot<State>(
  draft: Draft<SnapshotDefinition<State>>,
): SnapshotDefinition<State> {
  return { version: 1, ...draft };
}
