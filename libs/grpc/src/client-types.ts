import type {
  ChannelCredentials,
  Client,
  ClientDuplexStream,
  ClientOptions,
  ClientReadableStream,
  ClientUnaryCall,
  ClientWritableStream,
} from '@grpc/grpc-js';

/** The constructor of a generated client. */
export type ClientClass<C extends Client> = new (
  address: string,
  credentials: ChannelCredentials,
  options?: ClientOptions,
) => C;

type Method = (...parameters: never[]) => unknown;
type Returned<F> = F extends Method ? ReturnType<F> : never;
type OwnKeys<C> = Exclude<keyof C, keyof Client> & string;

type KindOf<Call> =
  Call extends ClientDuplexStream<infer _In, infer _Out>
    ? 'duplex'
    : Call extends ClientReadableStream<infer _Out>
      ? 'serverStream'
      : Call extends ClientWritableStream<infer _In>
        ? 'clientStream'
        : Call extends ClientUnaryCall
          ? 'unary'
          : never;

/** The names of a client's methods of one kind. */
export type MethodOf<C, Kind> = {
  [K in OwnKeys<C>]: [Kind] extends [KindOf<Returned<C[K]>>] ? K : never;
}[OwnKeys<C>];

export type RequestOf<F> =
  Returned<F> extends { serialize: (value: infer Request) => Buffer }
    ? Request
    : F extends (request: infer Request, ...rest: never[]) => unknown
      ? Request
      : never;

export type ResponseOf<F> =
  Returned<F> extends { deserialize: (chunk: Buffer) => infer Response }
    ? Response
    : F extends (...parameters: infer Parameters) => unknown
      ? Parameters extends [...unknown[], (error: never, response: infer Response) => void]
        ? NonNullable<Response>
        : never
      : never;
