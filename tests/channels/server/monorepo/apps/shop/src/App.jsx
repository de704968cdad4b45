import { Button } from "../../../packages/ui/Button.jsx";

export default function App() {
  return (
    <main>
      <h1>Welcome</h1>
      <Button>Add to basket</Button>
    </main>
  );
}
