import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import * as z from 'zod';

/** A registration socket. The incarnation tells it from an earlier or later one at its path. */
const foundSocket = z.object({ socket: z.string(), incarnation: z.string() });

/** A refusal is the plugin's to hear. A request that fails on the bus is not. */
const verdict = z.object({ refusal: z.string().optional() });

export type FoundSocket = z.infer<typeof foundSocket>;

export const validateDevicePlugin = defineRequest({
  owner: 'device-manager',
  name: 'validate-plugin',
  request: z.object({ name: z.string(), versions: z.array(z.string()) }),
  reply: verdict,
});

/** A repeat keeps the connection that the first one made. */
export const registerDevicePlugin = defineRequest({
  owner: 'device-manager',
  name: 'register-plugin',
  request: foundSocket.extend({ name: z.string(), endpoint: z.string() }),
  reply: verdict,
});

export const deregisterDevicePlugin = defineRequest({
  owner: 'device-manager',
  name: 'deregister-plugin',
  request: foundSocket,
  reply: z.null(),
});

/** What a CSI driver says of this node: the makings of its CSINode entry. */
const csiNode = z.object({
  nodeId: z.string(),
  /** 0 means no limit. */
  maxVolumes: z.number(),
  topology: z.record(z.string(), z.string()),
});

const socketView = foundSocket.extend({
  state: z.enum(['registering', 'registered', 'failed']),
  /** Absent until the socket has answered GetInfo. */
  plugin: z.object({ type: z.string(), name: z.string(), endpoint: z.string() }).optional(),
  /** The version in use, once it is registered. */
  version: z.string().optional(),
  csiNode: csiNode.optional(),
  /** Whether a DRA plugin's channel is up. */
  connected: z.boolean().optional(),
  lastError: z.string().optional(),
});

export type SocketView = z.infer<typeof socketView>;

/** Every socket under `plugins_registry`, oldest first. */
export const socketsSnapshot = defineSnapshot({
  owner: 'plugin-watcher',
  name: 'sockets',
  state: z.object({ sockets: z.array(socketView) }),
});

const route = z.enum(['kubelet', 'watcher']);

const pluginView = z.object({
  /** Type and name are empty for a socket that has not said what it is. */
  type: z.string(),
  name: z.string(),
  endpoint: z.string(),
  routes: z.array(route),
  /**
   * A device plugin is `registered` until its first list, and then `serving`, or `standby` behind
   * a newer one of its name. A CSI or DRA plugin stays `registered`.
   */
  state: z.enum(['registering', 'registered', 'serving', 'standby', 'disconnected', 'failed']),
  devices: z.object({ total: z.int(), healthy: z.int() }).optional(),
  lastError: z.string().optional(),
});

export type PluginRoute = z.infer<typeof route>;
export type PluginView = z.infer<typeof pluginView>;

/** Every plugin of every type and route, with those that were refused. For people. */
export const pluginsSnapshot = defineSnapshot({
  owner: 'device-manager',
  name: 'plugins',
  state: z.object({ plugins: z.array(pluginView) }),
});

const socketEvent = z.object({ type: z.string(), plugin: z.string(), socket: z.string() });

export const pluginRegistered = defineEvent({
  owner: 'plugin-watcher',
  name: 'plugin-registered',
  payload: socketEvent,
});

export const pluginDeregistered = defineEvent({
  owner: 'plugin-watcher',
  name: 'plugin-deregistered',
  payload: socketEvent,
});

/** Not repeated while the retries fail in the same way. */
export const pluginFailed = defineEvent({
  owner: 'plugin-watcher',
  name: 'plugin-failed',
  payload: socketEvent.extend({ error: z.string() }),
});

const endpointEvent = z.object({ plugin: z.string(), endpoint: z.string() });

export const devicePluginConnected = defineEvent({
  owner: 'device-manager',
  name: 'device-plugin-connected',
  payload: endpointEvent,
});

export const devicePluginDisconnected = defineEvent({
  owner: 'device-manager',
  name: 'device-plugin-disconnected',
  payload: endpointEvent.extend({ reason: z.string() }),
});

/** A Register call on `kubelet.sock` was answered with an error. */
export const devicePluginRefused = defineEvent({
  owner: 'device-manager',
  name: 'device-plugin-refused',
  payload: endpointEvent.extend({ error: z.string() }),
});
