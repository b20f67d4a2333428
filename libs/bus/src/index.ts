export { type Bus, connectBus, type ConnectBusOptions } from './bus.js';
export {
  defineEvent,
  defineRequest,
  defineSnapshot,
  type EventDefinition,
  type RequestDefinition,
  type Schema,
  type SnapshotDefinition,
} from './definitions.js';
export { BusError, type BusErrorCode, type BusNotice } from './errors.js';
export type { EventRecord } from './events.js';
export type { HistoryLimits } from './history.js';
export { type BusClient, type BusPermissions, permissionsFor } from './permissions.js';
export type { RequestOptions } from './requester.js';
export type { Followed, Shared, ShareOptions } from './snapshots.js';
