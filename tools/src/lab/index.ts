export { POD_PROGRAMS, type ProgramName } from '../programs/catalog.js';
export { program } from '../programs/find.js';
export { freePort } from './free-port.js';
export { heapAfterGc, rounds } from './measure.js';
export { type LabNats, type NatsOptions, startNats } from './nats.js';
export { type Exit, type OwnedProcess, run, runOk, type RunResult, spawnOwned } from './process.js';
export { mountsUnder, tempDir } from './temp-dir.js';
