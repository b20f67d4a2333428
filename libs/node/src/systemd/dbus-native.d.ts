/** The library's types leave its wire format out. */
declare module '@homebridge/dbus-native/lib/message.js' {
  export interface WireMessage {
    serial: number;
    type?: number;
    destination?: string;
    member?: string;
    errorName?: string;
    body?: unknown[];
  }
  export function marshall(message: WireMessage): Buffer;
  export function unmarshalMessages(
    source: { on(event: 'readable', parse: () => void): void; read(size: number): Buffer | null },
    onMessage: (message: WireMessage) => void,
  ): void;
}
