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
  keyed?: KeyedParts;
}

export interface KeyedParts<Entry = unknown, Rest = object> {
  /** The state's field that holds the entries. */
  list: string;
  entry: Schema<Entry>;
  /** The state's other fields. */
  rest: Schema<Rest>;
}

export interface KeyedSnapshotDefinition<
  State,
  Entry,
  Rest extends object,
> extends SnapshotDefinition<State> {
  keyed: KeyedParts<Entry, Rest>;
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

/** A snapshot with one list, of which followers are sent only the entries that change. */
export function defineKeyedSnapshot<List extends string, Entry, Rest extends object = object>({
  list,
  entry,
  rest = { parse: () => ({}) as Rest },
  ...draft
}: Draft<Definition> & {
  list: List;
  entry: Schema<Entry>;
  rest?: Schema<Rest>;
}): KeyedSnapshotDefinition<Rest & Record<List, Entry[]>, Entry, Rest> {
  const parse = (input: unknown): Rest & Record<List, Entry[]> => {
    const { [list]: entries, ...others } = Object(input) as Record<string, unknown>;
    if (!Array.isArray(entries)) throw new Error(`${list} is not a list`);
    const parsed = { [list]: entries.map((each) => entry.parse(each)) } as Record<List, Entry[]>;
    return { ...rest.parse(others), ...parsed };
  };
  return { version: 1, ...draft, state: { parse }, keyed: { list, entry, rest } };
}
