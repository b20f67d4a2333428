export { MAX_SOCKET_PATH_BYTES } from './address.js';
export type { ClientClass, MethodOf, RequestOf, ResponseOf } from './client-types.js';
export { type CallOptions, connect, type Connection, type ConnectOptions } from './connection.js';
export { GrpcError, hasStatus, status } from './errors.js';
export {
  type Call,
  type Handlers,
  implement,
  type Implementation,
  type StreamingCall,
} from './handlers.js';
export type { ResponseStream } from './response-stream.js';
export { type GrpcServer, serve, type ServeOptions } from './server.js';
export { socketAnswers, socketIncarnation } from './socket-file.js';
