export { type Census, countByKind, labelOf, walkCensus } from './census.js';
export { openDescriptors, unownedDescriptors } from './descriptors.js';
export { messageOf, ScopeClosedError, TimeoutError } from './errors.js';
export { Gate } from './gate.js';
export { retry, type RetryOptions } from './retry.js';
export { type Emitter, Scope, type ScopeOptions } from './scope.js';
export { ScopedMap } from './scoped-map.js';
export { descriptorOf, ownServer, ownSocket } from './sockets.js';
export { Wakeup } from './wakeup.js';
