import { useState } from "react";

export function Button({ children }) {
  const [clicks, setClicks] = useState(0);
  const style = { background: "navy", color: "white", border: 0, padding: 12, borderRadius: 6 };
  return (
    <button style={style} onClick={() => setClicks(clicks + 1)}>
      {children} ({clicks})
    </button>
  );
}
