/** The pod cannot have what it asks for now, but may later. */
export class MustWait extends Error {
  readonly reason: string;

  constructor(reason: string, message: string) {
    super(message);
    this.reason = reason;
  }
}
