export * from './cluster.js';
export * from './devices.js';
export * from './permissions.js';
export * from './plugins.js';
export * from './pods.js';
export * from './service.js';
export * from './streams.js';
export * from './terminations.js';
