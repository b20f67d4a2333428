import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import * as z from 'zod';
import { podIdentity, runNumber } from './pods.js';

const owner = 'stream-proxy';

/** Never a command line or any content: either may hold a secret. */
const aboutStream = z.object({
  id: z.string(),
  kind: z.enum(['exec', 'attach', 'port-forward', 'logs', 'run']),
  user: z.string(),
  run: runNumber.optional(),
  pod: podIdentity,
  container: z.string().optional(),
  transport: z.enum(['websocket', 'spdy', 'http']),
  /** The subprotocol that was agreed, if any. */
  protocol: z.string(),
});

/** Payload only. In is from the client. */
const traffic = { bytesIn: z.number(), bytesOut: z.number() };

const openStream = aboutStream.extend({
  ...traffic,
  /** In milliseconds since 1970. */
  startedAt: z.number(),
});

const endedStream = aboutStream.extend({
  ...traffic,
  durationMs: z.number(),
  /** Text, so that a reader accepts a reason that is newer than it is. */
  reason: z.string(),
  exitCode: z.int().optional(),
  /** For an exec whose stream ended first: what became of its process. */
  abandoned: z.enum(['ended', 'left', 'reaped', 'unsure']).optional(),
});

export type AboutStream = z.infer<typeof aboutStream>;
export type OpenStream = z.infer<typeof openStream>;
export type EndedStream = z.infer<typeof endedStream>;

export const streamStarted = defineEvent({ owner, name: 'stream-started', payload: aboutStream });
export const streamEnded = defineEvent({ owner, name: 'stream-ended', payload: endedStream });

/** Oldest first. Followers are told when a stream starts or ends, not when its bytes change. */
export const streamsSnapshot = defineSnapshot({
  owner,
  name: 'streams',
  state: z.object({ streams: z.array(openStream) }),
});

/** Answers once the stream has ended. */
export const closeStream = defineRequest({
  owner,
  name: 'close-stream',
  request: z.object({ id: z.string() }),
  reply: z.object({ wasOpen: z.boolean() }),
});

const apiAccess = z.object({
  /** A URL that works on the node itself. */
  server: z.string(),
  /** The name to expect in the server's certificate, if that does not cover the URL's host. */
  serverName: z.string().optional(),
  /** PEM. */
  authority: z.string(),
  /** The same as a file, relative to the service's state directory unless it is the user's own. */
  authorityFile: z.string(),
  /** The client's certificate and key, in the state directory. A key never crosses the bus. */
  clientFile: z.string(),
});

export type ApiAccess = z.infer<typeof apiAccess>;

/** What a kubeconfig needs. */
export const getApiAccess = defineRequest({
  owner,
  name: 'api-access',
  request: z.null(),
  reply: apiAccess,
});
