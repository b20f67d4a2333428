export { Counter, Gauge, Histogram, type Registry } from 'prom-client';
export { askEachService, whyNoBroker, whyNotReady } from './ask-each-service.js';
export { type BusAddress, busAddressFile } from './bus-address.js';
export { privateBrokerDial } from './broker-dial.js';
export { formatCpuList, parseCpuList } from './config/cpu-list.js';
export { ConfigError } from './config/errors.js';
export { loadConfig, type LoadedConfig } from './config/load.js';
export { type Setting, variableOf } from './config/setting.js';
export { parseDuration } from './config/value-types.js';
export { isDiskFull, makeOnceThereIsRoom } from './full-disk.js';
export {
  handoverFile,
  isUnchangedSince,
  manifestChangedAt,
  type ManifestHistory,
  seenAtOf,
} from './handover.js';
export { serveHealth } from './health-server.js';
export { EVENT_HISTORY, joinBus } from './join-bus.js';
export { listenOn } from './listen.js';
export { claimStateDir, isRunning } from './lock.js';
export { createLog, type Logger, writeLogLine } from './log.js';
export { gatherMetrics, METRICS_CONTENT_TYPE } from './metrics.js';
export { refuseLiveKubelet } from './neighbours.js';
export { caulkDirOf, stateDirOf } from './paths.js';
export { prepare, SUPERVISED_VARIABLE } from './prepare.js';
export { ExitCode, printError, runProcess, untilClosed } from './process.js';
export { runAlone, type Start } from './run-alone.js';
export { type Service, startService } from './service.js';
export { apiAddressOf } from './settings/api.js';
export { completeConfig, type Config, SETTINGS, type Settings } from './settings/index.js';
export { optimizeOnlyHotCode } from './optimizer.js';
