export { type Bus, connectBus, type ConnectBusOptions } from './bus.js';
export {
  defineEvent,
  defineKeyedSnapshot,
  defineRequest,
  defineSnapshot,
  type EventDefinition,
  type KeyedSnapshotDefinition,
  type RequestDefinition,
  type Schema,
  type SnapshotDefinition,
} from './definitions.js';
export { BusError, type BusErrorCode, type BusNotice } from './errors.js';
export type { EventRecord } from './events.js';
export type { Followed } from './following.js';
export type { KeyedSource } from './keyed.js';
export { natsTransport } from './nats/transport.js';
export { type BusClient, type BusPermissions, permissionsFor } from './permissions.js';
export type { RequestOptions } from './requester.js';
export type { Shared, SharedKeyed, ShareOptions } from './sharing.js';
export type {
  HistoryLimits,
  Transport,
  TransportConnection,
  TransportHistory,
  TransportMessage,
  TransportOptions,
  TransportRequest,
} from './transport.js';
export type { StandIn } from './stand-in.js';
